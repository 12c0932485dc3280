"""Inference methods, a family to a folder and a method to a file."""

from dataclasses import MISSING, fields
from difflib import get_close_matches

from bnnppl.methods.functional import *  # noqa: F403
from bnnppl.methods.mcmc import *  # noqa: F403
from bnnppl.methods.method import Method, Result
from bnnppl.methods.sgmcmc import *  # noqa: F403
from bnnppl.methods.trained import *  # noqa: F403
from bnnppl.methods.variational import *  # noqa: F403

__all__ = ["METHODS", "Method", "Result", "resolve"]

_CLASSES: dict[str, type[Method]] = {
    cls.name: cls
    for cls in globals().values()
    if isinstance(cls, type) and issubclass(cls, Method) and cls is not Method
}


def _required(cls: type[Method]) -> list[str]:
    return [field.name for field in fields(cls) if field.default is field.default_factory is MISSING]


# Those that a name can stand for, since they work with no arguments.
METHODS = {name: cls for name, cls in _CLASSES.items() if not _required(cls)}


def resolve(method: str | Method) -> Method:
    """A method as it is; a name or a class means that method with its defaults."""
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if isinstance(method, Method):
        return method
    name = str(method).strip().lower().replace("_", "-")
    if name in _CLASSES.keys() - METHODS.keys():
        call = f"{_CLASSES[name].__name__}({', '.join(_required(_CLASSES[name]))})"
        raise ValueError(f"The method {name!r} needs an argument, so a name will not do. In Python, pass {call}.")
    if name not in METHODS:
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, METHODS, n=1))
        raise ValueError(f"Unknown method {method!r}.{hint} The methods are {', '.join(METHODS)}.")
    return METHODS[name]()
