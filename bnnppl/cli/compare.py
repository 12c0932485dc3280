"""`bnnppl compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TextIO

import bnnppl as bp
from bnnppl.cli import data, model_file, options
from bnnppl.cli.output import check_output, print_json, say

SUMMARY = "Fit one model by a reference sampler and by approximations, and show the gap."


def configure(parser: ArgumentParser) -> None:
    data.add_arguments(parser, has_default=True)
    model_file.add_arguments(parser, "a small MLP")
    add = parser.add_argument_group("the comparison").add_argument
    add("--methods", metavar="A,B", help="the methods to compare, such as sghmc,mean-field")
    add("--reference", metavar="NAME", help="the method that stands for the true posterior (default: nuts)")
    add(
        "--budget",
        metavar="SECONDS",
        type=options.number_from(0, float),
        help="the time in which the reference may be extended",
    )
    add("--repeats", metavar="N", type=options.number_from(1, int), default=1, help="fits of each method (default: 1)")
    add(
        "--seed",
        metavar="N",
        type=options.number_from(0, int),
        default=0,
        help="sets held-out rows and fits (default: 0)",
    )
    add("--out", metavar="FILE.html", type=Path, help="also write the report, with plots, as one HTML page")


def run(arguments: Namespace, out: TextIO) -> int:
    if arguments.out:
        check_output(arguments.out, [arguments.data, arguments.model and arguments.model.path])
    dataset = data.load(arguments)

    from rich.console import Console

    from bnnppl.cli import baseline

    if (model := model_file.load(arguments)) is None:
        model = baseline.model(dataset)
    methods = None if arguments.methods is None else [options.method(name) for name in arguments.methods.split(",")]
    reference = baseline.reference(dataset)
    if arguments.reference is not None and (named := options.method(arguments.reference)).name != reference.name:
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
    if arguments.json:
        verdict = {"converged": comparison.converged, "verdict": comparison.verdict}
        print_json({**data.record(dataset), **verdict, "methods": comparison.table.to_dict("index")}, out)
    else:
        Console(file=out).print(comparison)
    if arguments.out:
        comparison.to_html(arguments.out)
        say(f"Wrote {arguments.out}")
    return 0
