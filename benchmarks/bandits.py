"""Regret on the six problems of the Deep Bayesian Bandits Showdown. The same command resumes."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bnnppl as bp
from benchmarks.resuming import Results
from benchmarks.tables import command_line

PROBLEMS = ("wheel", "mushroom", "shuttle", "adult", "covertype", "jester")
BASELINES = ("uniform", "epsilon-greedy", "linear", "neural-linear")
RADIUS = 0.7
KEPT = ("actions", "rewards", "regret", "uniform_regret")


def game(problem, agent, steps, seed):
    if agent in BASELINES:
        play = getattr(bp.bandits, agent.replace("-", "_"))
    else:
        play = partial(bp.bandits.thompson, method=agent)
    began = time.process_time()
    run = play(problem, steps=steps, seed=seed)
    print(f"{run}, seed {seed}", flush=True)
    return {"seconds": time.process_time() - began} | {name: getattr(run, name) for name in KEPT}


def mean_and_error(values):
    return f"{values.mean():.1f}" + (f" ± {values.sem():.1f}" if len(values) > 1 else "")


def print_table(title, scores, column, summary):
    table = scores.groupby(["agent", "problem"], sort=False)[column].agg(summary).unstack(sort=False)
    print(f"\n{title}\n\n| Agent | {' | '.join(table)} |\n|---|{'--:|' * table.shape[1]}")
    for agent, row in table.iterrows():
        print(f"| {agent} | {' | '.join(row)} |")


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument("--agents", nargs="+", default=[*BASELINES, "sghmc", "mean-field"], help="baselines or methods")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/bandits"), help="for finished games and the plot")
    options = parser.parse_args(arguments)
    try:
        problems = [
            bp.bandits.wheel(RADIUS) if name == "wheel" else getattr(bp.bandits, name)(options.data)
            for name in options.problems
        ]
    except bp.DataError as error:
        raise SystemExit(str(error)) from None

    runs = []
    for seed in range(options.seeds):
        for problem in problems:
            results = Results(options.out, [problem.name, vars(problem), options.steps])
            for agent in options.agents:
                found = results.get(f"{agent} {seed}", partial(game, problem, agent, options.steps, seed))
                runs.append(bp.bandits.Run(problem.name, agent, *(np.array(found[k]) for k in KEPT), found["seconds"]))

    rows = [(run.name, run.problem, 100 * run.relative_regret, run.seconds) for run in runs]
    scores = pd.DataFrame(rows, columns=["agent", "problem", "regret", "seconds"])
    title = (
        f"Regret after {options.steps:,} steps, in % of uniform play's; ± a standard error over {options.seeds} seeds"
    )
    print_table(title, scores, "regret", mean_and_error)
    print_table("CPU seconds of the median game", scores, "seconds", lambda seconds: f"{seconds.median():.1f}")
    bp.plot.regret(runs).figure.savefig(options.out / "bandits.png", dpi=100)
    return scores


if __name__ == "__main__":
    main()
