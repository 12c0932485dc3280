"""Writes api.md from the docstrings of the public names: `python docs/make_api.py`."""

import inspect
import re
from annotationlib import Format
from functools import cached_property
from pathlib import Path

from numpyro.infer.mcmc import MCMCKernel

import bnnppl as bp
from bnnppl import methods, refitting, storage
from bnnppl.evaluate.priors.outcome import Outcome

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`python docs/make_api.py` writes this page from the docstrings. `import bnnppl as bp` gives every name that starts
with `bp`. The [other pages](README.md) have examples.
"""
# The subclasses of each share its members, so only the base lists them.
PROTOCOLS = (bp.Method, bp.nn.Network, bp.priors.Prior, bp.gp.Kernel, MCMCKernel)
# Other calls return these, so their own arguments do not matter.
RESULTS = (
    bp.Comparison,
    bp.Diagnosis,
    bp.Posterior,
    bp.Prediction,
    bp.bandits.Run,
    bp.gp.Regression,
    bp.evaluate.TemperatureScaled,
    Outcome,
)


def sections():
    """{title: {name: object}}"""

    def of(module, prefix, names=None):
        return {f"{prefix}.{name}": getattr(module, name) for name in names or module.__all__}

    known = [name for name in methods.__all__ if getattr(getattr(methods, name), "name", None)]
    top = [name for name in dir(bp) if name not in known and callable(getattr(bp, name))]
    classes = of(bp, "bp", known)
    bases = {
        base for cls in (*classes.values(), bp.BNNRegressor) for base in cls.__mro__ if "Args" in (base.__doc__ or "")
    }
    found = {
        "Fitting and comparing": of(bp, "bp", sorted(top, key=lambda name: (name[0].isupper(), name))),
        "Methods": classes,
        "Shared settings": dict(sorted((b.__name__, b) for b in bases - set(classes.values()))),
    }
    for name in dir(bp):
        if inspect.ismodule(module := getattr(bp, name)):
            found[f"bp.{name}"] = of(module, f"bp.{name}", sorted(module.__all__, key=lambda n: (n[0].isupper(), n)))
    found["Other modules"] = of(refitting, "bnnppl.refitting", ["Refitter"])
    found["Other modules"] |= of(storage, "bnnppl.storage", ["read_diagnosis", "read_schema"])
    return found


def own_docstring(thing):
    """Neither one that is inherited, nor the signature that a dataclass puts in the place of a missing one."""
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    is_made_up = inspect.isclass(thing) and text and text.startswith(f"{thing.__name__}(")
    return "" if is_made_up else inspect.cleandoc(text or "")


def members(cls):
    """The public functions and properties that bnnppl gives a class, apart from those of a protocol that it follows."""
    if issubclass(cls, PROTOCOLS) and cls not in PROTOCOLS:
        return {}
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("bnnppl")]):
        for name, member in vars(base).items():
            is_code = inspect.isfunction(member) or isinstance(member, property | cached_property | classmethod)
            if is_code and not name.startswith("_") and (own_docstring(member) or name not in found):
                found[name] = member
    return found


class Shown(str):
    __repr__ = str.__str__


def signature(thing):
    """Without annotations. A default that is a function goes by its name."""
    if isinstance(thing, property | cached_property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    parameters = [
        each.replace(annotation=each.empty, default=shown_default(each.default))
        for each in inspect.signature(
            getattr(thing, "__func__", thing), annotation_format=Format.STRING
        ).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def shown_default(value):
    return Shown(value.__name__) if inspect.isroutine(value) else value


def as_markdown(docstring):
    """Indented `name: meaning` lines become a list. Other indented lines, such as formulas, stay as code."""

    def as_list(block):
        items = re.sub(r"^    ([\w*, ]+): ", r"- `\1`: ", block[2], flags=re.MULTILINE)
        return f"{block[1]}\n\n{re.sub(r'^ +', '  ', items, flags=re.MULTILINE)}"

    return re.sub(r"^((?:Args|Attributes).*:)\n((?:    .*\n?)+)", as_list, docstring, flags=re.MULTILINE)


def entry(name, thing, first_name):
    if first_name != name:
        return f"### {name}\n\nThe same as `{first_name}`.\n"
    is_result = inspect.isclass(thing) and issubclass(thing, RESULTS)
    lines = [f"### {name}\n", *([] if is_result else [f"`{name.rpartition('.')[2]}{signature(thing)}`\n"])]
    lines.append(as_markdown(own_docstring(thing)) + "\n")
    if inspect.isclass(thing) and (found := members(thing)):
        for label, member in found.items():
            words = " ".join(own_docstring(member).split())
            lines.append(f"- `.{label}{signature(member)}`" + f": {words}" * bool(words))
        lines.append("")
    return "\n".join(lines)


def render():
    found, first_names = sections(), {}
    contents = " · ".join(f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})" for title in found)
    parts = [INTRODUCTION, contents + "\n"]
    for title, things in found.items():
        parts.append(f"## {title}\n")
        parts += [entry(name, thing, first_names.setdefault(thing, name)) for name, thing in things.items()]
    return "\n".join(parts)


def undocumented():
    return [name for things in sections().values() for name, thing in things.items() if not own_docstring(thing)]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
