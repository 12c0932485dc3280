"""Inference methods, a family to a folder and a method to a file."""

from dataclasses import MISSING, fields
from difflib import get_close_matches

from bnnppl.methods.functional import FBNN, PBP
from bnnppl.methods.mcmc import HMC, MCLMC, NUTS
from bnnppl.methods.method import Method, Result
from bnnppl.methods.sgmcmc import SGHMC, SGLD, CyclicalSGHMC, CyclicalSGLD
from bnnppl.methods.trained import MAP, SWAG, DeepEnsemble, Laplace, MCDropout
from bnnppl.methods.variational import IVON, VOGN, Guide, MeanField, NoisyKFAC

__all__ = [
    "FBNN",
    "HMC",
    "IVON",
    "MAP",
    "MCLMC",
    "METHODS",
    "NUTS",
    "PBP",
    "SGHMC",
    "SGLD",
    "SWAG",
    "VOGN",
    "CyclicalSGHMC",
    "CyclicalSGLD",
    "DeepEnsemble",
    "Guide",
    "Laplace",
    "MCDropout",
    "MeanField",
    "Method",
    "NoisyKFAC",
    "Result",
    "resolve",
]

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
