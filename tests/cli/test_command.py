import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bnnppl as bp
from bnnppl.cli import main

LINEAR = """
import numpyro
import numpyro.distributions as dist

def line(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, numpyro.sample("noise", dist.HalfNormal(1))), obs=y)
"""
FLATS = ["compare", "flats.csv", "--target", "price"]


@pytest.fixture(autouse=True)
def flats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(0)
    size, city = rng.uniform(20, 120, 100).round(1), rng.choice(["Oslo", "[/b]<b>Rome"], 100)
    price = (3000 + 40 * size + rng.normal(0, 100, 100)).round()
    table = pd.DataFrame(
        {"id": range(100), "size": size, "city": city, "rooms": np.arange(100) % 3 + 1, "price": price}
    )
    table.to_csv("flats.csv", sep=";", decimal=",", index=False)
    Path("linear.py").write_text(LINEAR)
    return table


@pytest.fixture
def calls(monkeypatch):
    """Records what `bp.compare` is asked, in place of running it."""
    calls = []

    def record(model, x, y, **options):
        calls.append((model, x, y, options))
        return SimpleNamespace(for_command_line=lambda: "the verdict")

    monkeypatch.setattr(bp, "compare", record)
    return calls


def test_an_error_names_a_method_as_the_option_takes_it(capsys, monkeypatch):
    def refuse(*_, **__):
        raise bp.ModelError("Use MeanField.")

    monkeypatch.setattr(bp, "compare", refuse)
    assert main(FLATS) == 2
    assert capsys.readouterr().err.endswith("Use mean-field.\n")


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bnnppl", "compare", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(bp.__file__).parents[1])
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--target" in done.stdout
    assert "argparse" in imported
    assert not imported & {"jax", "numpy", "pandas", "rich"}


def test_a_users_model_is_compared_end_to_end(capsys):
    options = ["--model", "linear.py:line", "--standardize", "--methods", "mean-field", "--out", "report.html"]
    assert main([*FLATS, *options]) == 0
    out, err = capsys.readouterr()
    assert "mean-field" in out
    assert "failed" not in out.lower()
    assert "Read 100 rows" not in out
    assert "'id': left out, an identifier" in err
    page = Path("report.html").read_text(encoding="utf-8")
    assert "mean-field" in page
    assert "<b>Rome" not in page


def test_a_comparison_as_json(monkeypatch, capsys):
    table = pd.DataFrame({"w2": [np.nan, 0.5], "status": ["converged", None]}, ["nuts", "floor"])
    comparison = SimpleNamespace(converged=True, verdict="a tie", table=table)
    monkeypatch.setattr(bp, "compare", lambda *_, **__: SimpleNamespace(for_command_line=lambda: comparison))
    assert main([*FLATS, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["rows"], record["verdict"]) == (100, "a tie")
    assert record["methods"] == {"nuts": {"w2": None, "status": "converged"}, "floor": {"w2": 0.5, "status": None}}


def test_options_and_the_table_reach_the_comparison(calls, flats):
    options = (
        "--ignore city --model linear.py:line --methods SGHMC,nngp --reference hmc --budget 5 --repeats 2 --seed 3"
    )
    assert main([*FLATS, *options.split()]) == 0
    [(model, x, y, options)] = calls
    assert model.__name__ == "line"
    np.testing.assert_array_equal(np.column_stack([x, y]), flats[["size", "rooms", "price"]])
    assert options == {
        "methods": [bp.SGHMC(), bp.evaluate.InfiniteWidth()],
        "reference": bp.HMC(),
        "budget": 5,
        "repeats": 2,
        "seed": 3,
        "feature_names": ["size", "rooms"],
        "target_name": "price",
        "class_names": None,
    }


@pytest.mark.parametrize(
    ("options", "likelihood", "classes"),
    [("city", "bernoulli", ("[/b]<b>Rome", "Oslo")), ("rooms --task classification", "categorical", ("1", "2", "3"))],
)
def test_classes_get_a_classifier(calls, options, likelihood, classes):
    assert main(["compare", "flats.csv", "--target", *options.split()]) == 0
    [(model, _, y, options)] = calls
    assert (model.likelihood, options["class_names"], set(y)) == (likelihood, classes, set(range(len(classes))))


def test_the_diabetes_table_is_the_default(calls):
    assert main(["compare"]) == 0
    [(_, x, _, options)] = calls
    assert (x.shape, options["target_name"]) == ((442, 10), "progression")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv --target price", "absent.csv: The file cannot be read: No such file"),
        ("flats.csv", "with --target. The columns are 'id', 'size'"),
        ("flats.csv --target prize", "Did you mean 'size', 'price'?"),
        ("flats.csv --target price --ignore Price", "both --target and --ignore"),
        ("--decimal ,", "--decimal needs a DATA file"),
        ("flats.csv --target price --methods sghmc,mean-feild", "Did you mean 'mean-field'?"),
        ("flats.csv --target price --model absent.py", "no model file absent.py"),
        ("flats.csv --target price --model linear.py", "no function called 'model'. It has line"),
        ("flats.csv --target price --model broken.py", "broken.py, line 2: ValueError: two lines [31m"),
        ("flats.csv --target price --out absent/report.html", "cannot be written"),
        ("flats.csv --target price --out .", "is a folder"),
        ("flats.csv --target price --out link.html", "would replace the input flats.csv"),
        ("flats.csv --target price --model linear.py:line --out linear.py", "would replace the input linear.py"),
    ],
)
def test_mistakes_get_one_line_and_status_2_before_any_fit(calls, capsys, arguments, cause):
    Path("broken.py").write_text("\nraise ValueError('two\\nlines\\x1b[31m')")
    Path("link.html").symlink_to("flats.csv")
    assert main(["compare", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, calls) == ("", [])
    assert err.splitlines()[-1].startswith("bnnppl: ")
    assert cause in err.splitlines()[-1]


def test_a_pyro_program_without_pyro_names_the_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyro", None)
    Path("in_pyro.py").write_text("import pyro")
    assert main([*FLATS, "--model", "in_pyro.py"]) == 2
    assert "[pyro]" in capsys.readouterr().err


def test_a_model_that_does_not_suit_the_table_gets_status_2(capsys):
    Path("wrong.py").write_text(LINEAR.replace("x.shape[1]", "17"))
    assert main([*FLATS, "--model", "wrong.py:line"]) == 2
    assert "17" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("option", ["--repeats 0", "--budget nan", "--seed -1", "--model linear"])
def test_values_out_of_range_are_refused(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main([*FLATS, *option.split()])
    assert f"argument {option.split()[0]}: expected" in capsys.readouterr().err
