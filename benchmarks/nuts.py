"""Effective predictions per second: bnnppl's NUTS beside NumPyro's, on the same hand-written programs."""

import numpy as np

from benchmarks import tables
from benchmarks.measuring import disagreement, geometric_mean, in_new_process, prediction_ess
from benchmarks.programs import PROBLEMS
from benchmarks.samplers import run_bnnppl, run_numpyro


def main() -> None:
    parser = tables.command_line(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--warmup", type=int, default=400)
    parser.add_argument("--draws", type=int, default=400)
    options = parser.parse_args()
    settings = {"chains": options.chains, "warmup": options.warmup, "draws": options.draws}

    print("| Problem | Path | Seconds | NumPyro's | ESS | NumPyro's | Ratio of ESS/s (by seed) | Means | Sds |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.problems:
        problem = PROBLEMS[name]
        data = tables.load(options.data, problem.table, most_rows=problem.most_rows, classes=problem.classes)
        rows = []
        for seed in range(options.seeds):
            ours = in_new_process(run_bnnppl, problem.model, data, seed, "NUTS", settings)
            theirs = in_new_process(run_numpyro, problem.model, data, seed, *settings.values())
            ess = [np.median(prediction_ess(run.draws)) for run in (ours, theirs)]
            rows.append((ours.seconds, theirs.seconds, *ess, *disagreement(ours.draws, theirs.draws)))
        ratios = [(ess / seconds) / (their_ess / their_seconds) for seconds, their_seconds, ess, their_ess, *_ in rows]
        seconds, their_seconds, ess, their_ess, means, sds = np.mean(rows, axis=0)
        print(
            f"| {name} | {ours.path} | {seconds:.1f} | {their_seconds:.1f} | {ess:.0f} | {their_ess:.0f} "
            f"| **{geometric_mean(ratios):.1f}** ({', '.join(f'{r:.1f}' for r in ratios)}) | {means:.1f} | {sds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
