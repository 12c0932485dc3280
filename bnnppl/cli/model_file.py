"""`--model FILE.py[:NAME]`: a user's program, loaded from its file."""

import re
import sys
import traceback
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import bnnppl as bp
from bnnppl.cli.output import UsageError
from bnnppl.errors import ModelError

if TYPE_CHECKING:
    from bnnppl.tables import Dataset

# Not the file's own name, which may be that of a library.
_MODULE_NAME = "bnnppl_user_model"


class ModelFile(NamedTuple):
    path: Path
    name: str

    @classmethod
    def parse(cls, text: str) -> ModelFile:
        if not (match := re.fullmatch(r"(.+\.py)(?::(\w+))?", text, re.IGNORECASE)):
            raise ArgumentTypeError(f"expected FILE.py or FILE.py:NAME, not {text!r}")
        return cls(Path(match[1]), match[2] or "model")

    def load(self) -> Callable[..., Any]:
        """Run the file, as importing it would, and return the callable of this name."""
        module = self._run()
        if callable(model := getattr(module, self.name, None)):
            return model
        own = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) in (_MODULE_NAME, "functools")
        ]
        hint = f" It has {', '.join(own)}: pass {self.path}:NAME." if own else ""
        raise ModelError(f"{self.path} has no function called {self.name!r}.{hint}")

    def _run(self) -> ModuleType:
        if not self.path.is_file():
            raise ModelError(f"There is no model file {self.path}.")
        source = self.path.resolve()
        loader = SourceFileLoader(_MODULE_NAME, str(source))
        spec = spec_from_loader(_MODULE_NAME, loader)
        assert spec is not None
        module = sys.modules[_MODULE_NAME] = module_from_spec(spec)
        sys.path.append(str(source.parent))  # last, so that the file's neighbours import but hide no library
        try:
            loader.exec_module(module)
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(source)
            ]
            place = f"{self.path}, line {lines[-1]}" if lines else str(self.path)
            needs_extra = isinstance(error, ModuleNotFoundError) and error.name in ("pyro", "torch")
            hint = ". For Pyro programs, install bnnppl with its extra, [pyro]." * needs_extra
            raise ModelError(f"{place}: {type(error).__name__}: {error}{hint}") from error
        return module


def add_arguments(parser: ArgumentParser, default: str) -> None:
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        type=ModelFile.parse,
        metavar="FILE.py[:NAME]",
        help=f"a program (x, y=None), called `model` unless NAME is given (default: {default})",
    )
    add("--standardize", action="store_true", help="give that program standardised inputs and real-valued targets")


def load(arguments: Namespace, dataset: Dataset) -> Callable[..., Any] | None:
    """The user's program, if there is one."""
    if arguments.model is None:
        return None
    model = arguments.model.load()
    if arguments.standardize and not getattr(model, "standardize", False):
        model = bp.standardized(model)
    _check_task(model, dataset)
    return model


def _check_task(model: Callable[..., Any], dataset: Dataset) -> None:
    """Refuse a regression on the numbers that classes were given, whose predictions would be in no units."""
    from bnnppl.program.build import regression_likelihood
    from bnnppl.tables.text import listed

    classes = dataset.target.classes or ()
    if classes == tuple(map(str, range(len(classes)))):
        return
    if likelihood := regression_likelihood(model, dataset.x, dataset.y):
        raise UsageError(
            f"The target was taken as the classes {listed(classes)}, but the model's likelihood is a {likelihood}. "
            "Pass --task regression, or use a Bernoulli or a Categorical."
        )
