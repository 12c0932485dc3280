import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnnppl as bp
from bnnppl import defaults
from bnnppl.cli import main, writing

LINEAR = """
import numpyro
import numpyro.distributions as dist

print("a model file may print")

def model(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, numpyro.sample("noise", dist.HalfNormal(1))), obs=y)
"""
FORMULA = "=1+1"
PRICES = ["predict", "prices.nc", "new.csv", "--model", "linear.py"]


@pytest.fixture(scope="module")
def flats():
    rng = np.random.default_rng(0)
    size = rng.uniform(20, 120, 100).round(1)
    city = np.where(size + rng.normal(0, 5, 100) > 70, "Oslo", FORMULA)
    price = (3000 + 40 * size + rng.normal(0, 100, 100)).round()
    return pd.DataFrame({"id": range(100), "size": size, "city": city, "price": price})


@pytest.fixture(scope="module")
def folder(tmp_path_factory, flats):
    """With two fits: a user's model of prices, in a process of its own, and a hasty one of cities by the default."""
    folder = tmp_path_factory.mktemp("commands")
    flats.to_csv(folder / "flats.csv", sep=";", decimal=",", index=False)
    (folder / "linear.py").write_text(LINEAR)
    fit = "fit flats.csv --target price --model linear.py --standardize --method mean-field --seed 3 --out prices.nc"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bnnppl", *fit.split(), "--json"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(bp.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    (folder / "fit.json").write_text(done.stdout)
    (folder / "fit.log").write_text(done.stderr)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(defaults, "method", lambda x: bp.SGHMC(chains=2, warmup=400, draws=10))
        assert main(["fit", "flats.csv", "--target", "city", "--out", "cities.nc"]) == 0
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("new.csv").write_text("City,size,id\nOslo,100,@a\nRome,100,b\n,,-3\nOslo,900,d\n")


def test_fit_says_what_it_read():
    record = json.loads(Path("fit.json").read_text())
    assert record["columns"] == {"size": "number", "city": f"2 categories: '{FORMULA}', 'Oslo'"}
    assert record["left_out"] == {"id": "an identifier"}
    wanted = {"rows": 100, "task": "regression", "method": "mean-field", "seed": 3, "status": "approximate"}
    assert {name: record[name] for name in wanted} == wanted
    assert "Target 'price': regression" in Path("fit.log").read_text()


def test_fit_imports_only_what_it_needs():
    imported = {line.split("|")[-1].strip() for line in Path("fit.log").read_text().splitlines()}
    assert "jax" in imported
    assert not imported & {"sklearn", "matplotlib", "openpyxl", "xlrd", "pyarrow.parquet", "torch"}


def test_a_prediction_for_each_row_in_the_targets_units(capsys):
    assert main([*PRICES, "--keep", "id", "--level", "0.95"]) == 0
    out, err = capsys.readouterr()
    found = pd.read_csv(io.StringIO(out))
    assert " ".join(found) == "id mean std low high epistemic_std aleatoric_std far note"
    first = found.iloc[0]
    assert (first["mean"], first["std"]) == (pytest.approx(7000, abs=60), pytest.approx(100, abs=25))
    assert first["high"] - first["low"] == pytest.approx(2 * 1.96 * first["std"], rel=0.03)
    assert found["id"].tolist() == ["'@a", "b", "-3", "d"]
    assert found["far"].tolist() == [False, True, False, True]
    assert found["note"].tolist() == ["ok", "unseen label in city", "gap in size", "unusual value in size"]
    assert found.notna().all(axis=None)
    assert "Far from the fitted rows: 2 of 4" in err


def test_classes_come_with_probabilities_and_stay_text(capsys):
    Path("new.csv").write_text("size,price\n" + "25,4000\n115,7600\n" * 60 + "25 4000\n")
    assert main(["predict", "cities.nc", "new.csv", "--out", "cities.csv"]) == 0
    found = pd.read_csv("cities.csv")
    assert " ".join(found) == f"label p_{FORMULA} p_Oslo entropy mutual_information far note"
    assert found["label"][:120].tolist() == [f"'{FORMULA}", "Oslo"] * 60
    assert found["p_Oslo"][0] < 0.5 < found["p_Oslo"][1]
    assert "has not converged" in capsys.readouterr().err

    assert main(["predict", "cities.nc", "new.csv", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["predictions"]
    assert (len(rows), rows[0]["label"], rows[0]["p_Oslo"]) == (121, FORMULA, pytest.approx(found["p_Oslo"][0]))
    assert (rows[-1]["label"], rows[-1]["p_Oslo"], rows[-1]["note"]) == (None, None, "unreadable row")


@pytest.mark.parametrize(("fit", "status", "code"), [("prices.nc", "approximate", 0), ("cities.nc", "unconverged", 1)])
def test_diagnose_needs_no_model_and_exits_1_when_unconverged(capsys, fit, status, code):
    assert main(["diagnose", fit]) == code
    assert f"Status: {status}" in capsys.readouterr().out
    assert main(["diagnose", fit, "--json"]) == code
    assert json.loads(capsys.readouterr().out)["status"] == status


def test_an_unconverged_fit_names_an_option_that_mends_it(capsys, monkeypatch):
    monkeypatch.setattr(defaults, "method", lambda x: bp.NUTS(chains=2, warmup=100, draws=10))
    fit = "fit flats.csv --target price --ignore city --model linear.py --standardize --out long.nc"
    assert main(fit.split()) == 0
    printed = capsys.readouterr().out
    assert "--budget 600" in printed
    assert "extend" not in printed
    assert main([*fit.split(), "--budget", "600"]) == 0
    assert "Status: converged" in capsys.readouterr().out
    assert main(["diagnose", "long.nc"]) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit flats.csv --target prise --out a.nc", "Did you mean 'price'?"),
        ("fit flats.csv --target price --method nust --out a.nc", "Did you mean 'nuts'?"),
        ("fit flats.csv --target price --method map --budget 9 --out a.nc", "--budget extends a sampler"),
        ("fit flats.csv --target price --out absent/a.nc", "cannot be written"),
        ("fit flats.csv --target price --out hard.nc", "would replace the input flats.csv"),
        ("fit flats.csv --target price --out new.csv", "exists and is not a bnnppl fit"),
        ("fit flats.csv --target city --model linear.py --out a.nc", "likelihood is a Normal. Pass --task regression"),
        ("compare flats.csv --target city --model linear.py", "likelihood is a Normal. Pass --task regression"),
        ("predict cities.nc flats.csv --model linear.py", "leave the model out"),
        ("predict cities.nc flats.csv --out ./flats.csv", "would replace the input flats.csv"),
        ("predict cities.nc flats.csv --out soft.csv", "would replace the input cities.nc"),
        ("predict cities.nc flats.csv --out a.xlsx", "would hold CSV"),
        ("predict cities.nc new.csv", "no column 'price'"),
        ("predict prices.nc new.csv", "--model"),
        ("diagnose flats.csv", "flats.csv"),
    ],
)
def test_mistakes_get_status_2_before_any_fit(capsys, monkeypatch, arguments, cause):
    if not Path("hard.nc").exists():
        Path("hard.nc").hardlink_to("flats.csv")
        Path("soft.csv").symlink_to("cities.nc")
    monkeypatch.setattr(bp, "fit", None)
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert cause in err.splitlines()[-1]


def test_an_interrupted_command_leaves_the_earlier_output(monkeypatch):
    def interrupt(frame, file):
        file.write("half")
        raise KeyboardInterrupt

    Path("earlier.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    monkeypatch.setattr(writing, "write_csv", interrupt)
    assert main([*PRICES, "--out", "earlier.csv"]) == 130
    monkeypatch.setattr(bp, "fit", lambda *_, **__: replace(bp.load("cities.nc"), interrupted=True))
    assert main(["fit", "flats.csv", "--target", "city", "--out", "prices.nc"]) == 130
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("\t+a", "'+a"),
        ("-1", "-1"),
        ("-1+a", "'-1+a"),
        ("a; =b", "a;' =b"),
        ("a\n\x1b[2J", r"a \x1b[2J"),
        ("a=b", "a=b"),
    ],
)
def test_no_cell_is_a_formula_or_steers_a_terminal(text, written):
    writing.write_csv(pd.DataFrame({text: [text]}), file := io.StringIO())
    assert file.getvalue() == f"{written}\n{written}\n"
