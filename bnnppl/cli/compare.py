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
    add("--reference", metavar="NAME", default="nuts", help="the method that stands for the posterior (default: nuts)")
    options.add_budget(add, "the time in which the reference may be extended until it converges (default: 120)")
    add("--repeats", metavar="N", type=options.number_from(1, int), default=1, help="fits of each method (default: 1)")
    options.add_seed(add, "sets held-out rows and fits")
    add("--out", metavar="FILE.html", type=Path, help="also write the report, with plots, as one HTML page")


def run(arguments: Namespace, out: TextIO) -> int:
    if arguments.out:
        check_output(arguments.out, [arguments.data, arguments.model and arguments.model.path])
    dataset = data.load(arguments)

    from rich.console import Console

    from bnnppl.defaults import plain_network
    from bnnppl.evaluate.priors.infinite_width import resolve

    if (model := model_file.load(arguments, dataset)) is None:
        model = plain_network(len(classes) if (classes := dataset.target.classes) else None)
    names = None if arguments.methods is None else arguments.methods.split(",")
    methods = names and [options.method(name, resolve) for name in names]
    reference = options.method(arguments.reference, resolve)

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
