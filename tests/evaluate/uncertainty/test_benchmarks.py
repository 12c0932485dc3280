import numpy as np
import pandas as pd
import pytest

import bnnppl as bp
from benchmarks import corrupted_cifar, retinopathy, rotated_mnist
from benchmarks.resuming import Results


def test_only_finished_pieces_of_the_same_settings_are_kept(tmp_path):
    rows = np.zeros(5000)
    assert Results(tmp_path, {"rows": rows}).get("a/b", lambda: {"scores": np.ones(2)}) == {"scores": [1, 1]}
    again = Results(tmp_path, {"rows": rows.copy()})
    assert again.get("a/b", pytest.fail) == {"scores": [1, 1]}
    with pytest.raises(ZeroDivisionError):
        again.get("c", lambda: 1 / 0)
    assert again.get("c", lambda: 2) == 2
    rows[2500] = 1  # where a repr would leave it out
    assert Results(tmp_path, {"rows": rows}).get("a/b", lambda: 3) == 3


@pytest.mark.parametrize(
    ("benchmark", "name"), [(rotated_mnist, "mnist"), (corrupted_cifar, "cifar10_subset"), (retinopathy, "retinamnist")]
)
def test_a_missing_file_is_named(benchmark, name, tmp_path):
    with pytest.raises(SystemExit, match=rf"{name}\.npz is missing"):
        benchmark.main(["--data", str(tmp_path)])


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", [rotated_mnist, corrupted_cifar, retinopathy])
def test_a_second_run_gives_the_same_tables_without_fitting(benchmark, tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    for name in ("mnist", "notmnist", "cifar10_subset", "cifar100_subset", "retinamnist"):
        parts = {
            f"x_{part}": rng.integers(256, size=(100, 8, 8, 3), dtype=np.uint8) for part in ("train", "val", "test")
        }
        np.savez(tmp_path / "images" / name, **parts, **{f"y{key[1:]}": np.arange(100) % 4 for key in parts})
    arguments = ["--data", str(tmp_path), "--out", str(tmp_path), "--steps", "20", "--methods", "map", "map, scaled"]
    benchmark.main(arguments)
    first = capsys.readouterr().out
    monkeypatch.setattr(bp, "fit", pytest.fail)
    benchmark.main(arguments)
    assert capsys.readouterr().out == first
    assert list(pd.read_csv(tmp_path / "detection.csv").method) == ["map", "map, scaled"]
    assert len(list(tmp_path.glob("*.png"))) == 2
