"""`bnnppl fit`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import bnnppl as bp
from bnnppl.cli import data, diagnose, model_file, options
from bnnppl.cli.output import UsageError, check_output, print_json, say

SUMMARY = "Fit a Bayesian neural network to a table, and save the fit."


def configure(parser: ArgumentParser) -> None:
    data.add_arguments(parser)
    model_file.add_arguments(parser, "a network that suits the table")
    add = parser.add_argument_group("the fit").add_argument
    add("--method", metavar="NAME", help="such as nuts or mean-field (default: chosen by the table's size)")
    options.add_budget(add, "the time in which a sampler may be extended until it converges")
    options.add_seed(add, "the same seed gives the same draws")
    add("--out", metavar="FILE.nc", type=Path, required=True, help="where to save the fit")


def run(arguments: Namespace, out: TextIO) -> int:
    path = arguments.out
    check_output(path, [arguments.data, arguments.model and arguments.model.path])
    dataset = data.load(arguments)

    from bnnppl import defaults
    from bnnppl.methods import resolve
    from bnnppl.methods.sampler import Sampler
    from bnnppl.storage import check_destination

    check_destination(path, overwrite=False)
    method = None if arguments.method is None else options.method(arguments.method, resolve)
    x, y, classes = dataset.x, dataset.y, dataset.target.classes
    if (model := model_file.load(arguments, dataset)) is None:
        model = defaults.network(x, len(classes) if classes else None, method)
    method = method or defaults.method(x)
    if arguments.budget is not None and not isinstance(method, Sampler):
        raise UsageError(f"--budget extends a sampler, which {method.name} is not. Pass one, such as --method sghmc.")
    posterior = replace(bp.fit(model, x, y, method, seed=arguments.seed), table=dataset.schema)
    if arguments.budget is not None:
        from bnnppl.evaluate.reference import extend_until_converged

        posterior, _ = extend_until_converged(posterior, arguments.budget - posterior.seconds)
    if posterior.interrupted and path.exists():
        say(f"bnnppl: interrupted, so {path} is left as it was")
        return 130
    posterior.save(path)
    say(f"Wrote {path}")

    diagnosis = posterior.diagnose()
    chains, draws = posterior.shape
    if arguments.json:
        fitted = {"method": method.name, "chains": chains, "draws": draws, "seconds": posterior.seconds}
        record = {"out": str(path), **data.record(dataset), **fitted, "seed": arguments.seed}
        print_json(record | diagnose.record(diagnosis), out)
    else:
        print(f"Fitted by {method.name} in {posterior.seconds:.1f} s: {chains} × {draws} draws.", file=out)
        diagnose.show(diagnosis, out)
    return 130 if posterior.interrupted else 0
