"""Inference methods, a family to a folder and a method to a file."""

from difflib import get_close_matches

from bnnppl.methods.functional import *  # noqa: F403
from bnnppl.methods.mcmc import *  # noqa: F403
from bnnppl.methods.method import Method, Result
from bnnppl.methods.sgmcmc import *  # noqa: F403
from bnnppl.methods.trained import *  # noqa: F403
from bnnppl.methods.variational import *  # noqa: F403

__all__ = ["METHODS", "Method", "Result", "resolve"]

METHODS: dict[str, type[Method]] = {
    cls.name: cls
    for cls in globals().values()
    if isinstance(cls, type) and issubclass(cls, Method) and cls is not Method
}


def resolve(method: str | Method) -> Method:
    """A method as it is; a name or a class means that method with its defaults."""
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if isinstance(method, Method):
        return method
    name = str(method).strip().lower().replace("_", "-")
    if name not in METHODS:
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, METHODS, n=1))
        raise ValueError(f"Unknown method {method!r}.{hint} The methods are {', '.join(METHODS)}.")
    return METHODS[name]()
