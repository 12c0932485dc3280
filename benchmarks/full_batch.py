"""Effective predictions per second: bnnppl's NUTS and MCLMC beside NumPyro's NUTS and BlackJAX's MCLMC."""

from argparse import Namespace

import numpy as np

from benchmarks import tables
from benchmarks.measuring import disagreement, geometric_mean, in_new_process, prediction_ess
from benchmarks.programs import PROBLEMS, Problem
from benchmarks.samplers import Run, run_blackjax, run_bnnppl, run_numpyro

Runs = dict[str, Run]  # of one problem and seed, by sampler


def ess(run: Run) -> float:
    return float(np.nan_to_num(np.median(prediction_ess(run.draws))))


def rate(run: Run) -> float:
    return ess(run) / run.seconds


def measure(problem: Problem, seed: int, options: Namespace) -> Runs:
    """BlackJAX runs with and without its preconditioner, and the better run counts."""
    data = tables.load(options.data, problem.table, options.split, problem.most_rows, problem.classes)
    case, chains = (problem.model, data, seed), options.chains
    nuts = {"chains": chains, "warmup": options.warmup, "draws": options.draws}
    runs = {
        "numpyro": in_new_process(run_numpyro, *case, *nuts.values()),
        "nuts": in_new_process(run_bnnppl, *case, "NUTS", nuts),
    }
    if seed < options.mclmc_seeds:
        runs["mclmc"] = in_new_process(run_bnnppl, *case, "MCLMC", {"chains": chains, "draws": options.mclmc_draws})
        peers = [in_new_process(run_blackjax, *case, chains, options.blackjax_steps, on) for on in (True, False)]
        runs["blackjax"] = max(peers, key=rate)
    return runs


def gap(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """Root mean squares over the rows: the difference of the means in `theirs`' sds, and that of the sds in percent."""
    sd = theirs.std((0, 1))
    errors = (ours.mean((0, 1)) - theirs.mean((0, 1))) / sd, 100 * (ours.std((0, 1)) / sd - 1)
    return tuple(np.sqrt(np.mean(np.square(errors), axis=1)))


def print_table(results: dict[str, list[Runs]], ours: str, peers: list[str]) -> None:
    distance, units = (disagreement, ("MCSEs", "MCSEs")) if ours == "nuts" else (gap, ("sds", "%"))
    columns = [f"{sampler}: ESS in s" for sampler in (ours, *peers)] + [f"ESS/s ÷ {peer} (by seed)" for peer in peers]
    columns += [f"Means ({units[0]})", f"Sds ({units[1]})"]
    print(f"\n| Problem | Path | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    ratios = {
        (name, peer): [rate(runs[ours]) / rate(runs[peer]) for runs in seeds]
        for name, seeds in results.items()
        for peer in peers
    }
    for name, seeds in results.items():
        cells = [name, str(seeds[0][ours].path)]
        for sampler in (ours, *peers):
            size, seconds = np.mean([(ess(runs[sampler]), runs[sampler].seconds) for runs in seeds], axis=0)
            cells.append(f"{size:.0f} in {seconds:.1f}")
        for peer in peers:
            each = ratios[name, peer]
            cells.append(f"**{geometric_mean(each):.1f}** ({', '.join(f'{ratio:.1f}' for ratio in each)})")
        distances = np.mean([distance(runs[ours].draws, runs["numpyro"].draws) for runs in seeds], axis=0)
        print(f"| {' | '.join([*cells, *(f'{value:.2f}' for value in distances)])} |")
    overall = [f"**{geometric_mean([ratios[name, peer] for name in results]):.1f}**" for peer in peers]
    print(f"| Geometric mean |{' |' * (2 + len(peers))} {' | '.join(overall)} | | |")


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    counts = {"seeds": 3, "split": 0, "chains": 2, "warmup": 400, "draws": 400}
    for name, default in (counts | {"mclmc-seeds": 1, "mclmc-draws": 3000, "blackjax-steps": 60_000}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    results: dict[str, list[Runs]] = {name: [] for name in options.problems}
    for name, seeds in results.items():
        for seed in range(options.seeds):
            seeds.append(runs := measure(PROBLEMS[name], seed, options))
            found = ", ".join(f"{sampler} {ess(run):.0f} in {run.seconds:.1f} s" for sampler, run in runs.items())
            print(f"{name}, seed {seed}: {found}", flush=True)
    print_table(results, "nuts", ["numpyro"])
    if options.mclmc_seeds:
        firsts = {name: seeds[: options.mclmc_seeds] for name, seeds in results.items()}
        print_table(firsts, "mclmc", ["numpyro", "blackjax"])


if __name__ == "__main__":
    main()
