"""`bnnppl compare`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import bnnppl as bp
from bnnppl.cli import data, model_file
from bnnppl.cli.output import UsageError, check_output, say

if TYPE_CHECKING:
    from bnnppl.methods import Method

SUMMARY = "Fit one model by a reference sampler and by approximations, and show the gap."


def configure(parser: ArgumentParser) -> None:
    data.add_arguments(parser)
    model_file.add_arguments(parser)
    add = parser.add_argument_group("the comparison").add_argument
    add("--methods", metavar="A,B", help="the methods to compare, such as sghmc,mean-field")
    add("--reference", metavar="NAME", help="the method that stands for the true posterior (default: nuts)")
    add("--budget", metavar="SECONDS", type=_from(0, float), help="the time in which the reference may be extended")
    add("--repeats", metavar="N", type=_from(1, int), default=1, help="fits of each method (default: 1)")
    add("--seed", metavar="N", type=_from(0, int), default=0, help="sets the held-out rows and the fits (default: 0)")
    add("--out", metavar="FILE.html", type=Path, help="also write the report, with plots, as one HTML page")


def run(arguments: Namespace) -> int:
    if arguments.out:
        check_output(arguments.out, [arguments.data, arguments.model and arguments.model.path])
    dataset = data.load(arguments)

    from rich.console import Console

    from bnnppl.cli import defaults

    model = arguments.model.load() if arguments.model else defaults.model(dataset)
    if arguments.standardize and not getattr(model, "standardize", False):
        model = bp.standardized(model)
    methods = None if arguments.methods is None else [_method(name) for name in arguments.methods.split(",")]
    reference = defaults.reference(dataset)
    if arguments.reference is not None and (named := _method(arguments.reference)).name != reference.name:
        reference = named

    comparison = bp.compare(
        model,
        dataset.x,
        dataset.y,
        methods=methods,
        reference=reference,
        repeats=arguments.repeats,
        seed=arguments.seed,
        feature_names=dataset.encoding.names,
        target_name=dataset.target.column,
        class_names=dataset.target.classes,
        **({} if arguments.budget is None else {"budget": arguments.budget}),
    ).for_command_line()
    Console().print(comparison)
    if arguments.out:
        comparison.to_html(arguments.out)
        say(f"Wrote {arguments.out}")
    return 0


def _method(name: str) -> "Method":
    from bnnppl.methods import resolve

    try:
        return resolve(name)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _from(least: int, kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < 2**31:
            raise ArgumentTypeError(f"expected a number from {least} to {2**31 - 1}, not {text!r}")
        return value

    return number
