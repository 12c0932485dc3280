"""The method of a saved fit. It only describes the fit, so a setting that has changed since never stops a load."""

from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from bnnppl.errors import ModelError
from bnnppl.methods import METHODS, Method, Result
from bnnppl.program import Program
from bnnppl.runner import Runner
from bnnppl.storage.codec import is_plain


@dataclass(frozen=True, repr=False)
class SavedMethod(Method):
    """Stands for a method that a file cannot hold: a user's own, or one with a guide, a kernel or a schedule."""

    name: str  # type: ignore[misc]
    text: str

    def __repr__(self) -> str:
        return self.text

    def run(self, program: Program, runner: Runner) -> Result:
        raise ModelError(f"The file held only a description of the method {self.name!r}. Pass the method itself.")


def described(method: Method) -> dict[str, Any]:
    if isinstance(method, SavedMethod):
        return {"name": method.name, "text": method.text, "settings": None}
    settings = {field.name: getattr(method, field.name) for field in fields(method)}
    is_whole = METHODS.get(method.name) is type(method) and is_plain(settings)
    return {"name": method.name, "text": _text(method), "settings": settings if is_whole else None}


def restored_method(description: dict[str, Any]) -> Method:
    with suppress(KeyError, TypeError, ValueError):
        return METHODS[description["name"]](**description["settings"])
    return SavedMethod(description["name"], description["text"])


def _text(setting: Any) -> str:
    """Unlike `repr`, it prints no array, which might be the user's data."""
    if is_plain(setting):
        return repr(setting)
    if is_dataclass(setting) and not isinstance(setting, type):
        parts = [f"{field.name}={_text(getattr(setting, field.name))}" for field in fields(setting) if field.repr]
        return f"{type(setting).__name__}({', '.join(parts)})"
    return f"<{getattr(setting, '__name__', type(setting).__name__)}>"
