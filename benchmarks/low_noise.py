"""Long MCLMC runs on tables with next to no noise: 50 tanh units, fixed priors. The goal is R-hat below 1.05."""

import numpy as np

from benchmarks import tables
from benchmarks.measuring import in_new_process, prediction_ess
from benchmarks.programs import mlp
from benchmarks.samplers import run_bnnppl

# The `thin` at which a run takes about as long on each table.
TABLES = {"yacht": 12, "energy": 6, "naval": 1}


def main() -> None:
    from arviz_stats.base import array_stats

    parser = tables.command_line(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    for name, default in {"seed": 0, "split": 0, "draws": 800}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    print("| Table | Seconds | Worst R-hat | Median R-hat | Rows below 1.05 | Median ESS | RMSE |\n|---|" + "--:|" * 6)
    for name in options.tables:
        data, thin = tables.load(options.data, name, options.split), TABLES[name]
        settings = {"chains": 2, "warmup": options.draws * thin // 4, "draws": options.draws, "thin": thin}
        seconds, draws, _ = in_new_process(run_bnnppl, mlp, data, options.seed, "MCLMC", settings)
        rhat = array_stats.rhat(np.moveaxis(draws, -1, 0).astype(float))
        rmse = data.target_scale * np.sqrt(np.mean((draws.mean((0, 1)) - data.y_test) ** 2))
        print(
            f"| {name} | {seconds:.0f} | {rhat.max():.3f} | {np.median(rhat):.3f} | {np.mean(rhat < 1.05):.0%} "
            f"| {np.median(prediction_ess(draws)):.0f} | {rmse:.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
