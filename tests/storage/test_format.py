"""Files of format 1 stay readable, with the same results."""

import json
from dataclasses import MISSING, fields
from functools import partial

import jax
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.storage import read_schema
from bnnppl.storage.layouts import layouts
from tests.storage.fits import FITS, FOLDER, RELU, X_NEW, X, Y, frame, normalised, results


@pytest.mark.filterwarnings("error::UserWarning")  # seeds must give the same draws
@pytest.mark.parametrize("name", FITS)
def test_a_kept_file_predicts_what_its_fit_did(name):
    found = results(bp.load(FOLDER / f"{name}.nc", normalised if name == "batch-norm" else None))
    wanted = json.loads((FOLDER / f"{name}.json").read_text())
    assert found.pop("status") == wanted.pop("status")
    for quantity, values in wanted.items():
        np.testing.assert_allclose(found[quantity], values, rtol=1e-4, atol=1e-4)


def test_stored_layouts_only_gain_fields_with_defaults():
    """If this fails, keep the stored name in `storage.layouts`, or raise `FORMAT` and read the old layout too."""
    promised, known = json.loads((FOLDER / "layouts.json").read_text()), layouts(True)
    for name, stored in promised.items():
        assert name in known, f"files hold {name}"
        layout = known[name]
        assert set(stored.split()) <= set(layout.fields), f"files hold {name} with {stored}"
        required = {field.name for field in fields(layout.build) if field.default is field.default_factory is MISSING}
        assert required <= {layout.fields[key] for key in stored.split()}, f"older files lack a field of {name}"
    assert known.keys() == promised.keys(), "add the new layouts to layouts.json"


def test_every_field_of_a_stored_class_is_stored():
    for layout in layouts(True).values():
        assert set(layout.fields.values()) == {field.name for field in fields(layout.build)}, layout.name


def test_a_table_is_read_without_its_model_and_encodes_frames():
    path, rows = FOLDER / "table.nc", frame(3, seed=1)
    schema, posterior = read_schema(path), bp.load(path)
    assert schema.target.column == "price"
    assert schema.encoding.names[:2] == ["size/m²", "size/m² is missing"]
    draws = posterior.predict(schema.encoding.apply(rows)).draws
    np.testing.assert_array_equal(posterior.predict(rows[rows.columns[::-1]]).draws, draws)
    assert read_schema(FOLDER / "pbp.nc") is None


def test_batch_norm_keeps_its_statistics_through_a_second_save(tmp_path):
    posterior = bp.load(FOLDER / "batch-norm.nc", normalised)
    draws = posterior.predict(X_NEW).draws
    posterior.save(tmp_path / "again.nc")
    again = bp.load(tmp_path / "again.nc", normalised)
    np.testing.assert_array_equal(again.predict(X_NEW[:1]).draws, draws[..., :1])
    np.testing.assert_allclose(jax.jit(again.function(2))(X_NEW), draws[0, 2], atol=1e-5)


def test_the_fitted_rows_are_known_by_their_digest():
    np.testing.assert_array_equal(bp.load(FOLDER / "swag.nc", x=X).x, X)
    with pytest.raises(bp.DataError, match="not the rows"):
        bp.load(FOLDER / "swag.nc", x=X[::-1])


def test_a_fit_without_weights_shows_predictions_and_notices_its_activation():
    posterior = bp.load(FOLDER / "pbp.nc")
    assert posterior.to_arviz().predictions["function"].shape == (1, 4, 16)
    with pytest.raises(bp.ModelError, match="computes another mean"):
        bp.load(FOLDER / "pbp.nc", bp.nn.mlp(hidden=(3,), activation="tanh"))


@pytest.mark.slow
def test_other_random_numbers_are_not_blamed_on_the_model():
    load = partial(bp.load, FOLDER / "sequential.nc")
    with jax.threefry_partitionable(False):
        with pytest.warns(UserWarning, match="other draws from the same distribution"):
            load()
        with pytest.raises(bp.ModelError, match="computes another mean"):
            load(bp.nn.mlp(hidden=(3,), activation="tanh"))
        with pytest.raises(bp.DataError, match="batch norms"):
            bp.load(FOLDER / "batch-norm.nc", normalised)


def test_a_loaded_distribution_is_the_next_prior():
    earlier = bp.load(FOLDER / "sequential.nc")
    assert earlier.traced.prior.correlated  # so that `compare` knows that it had another prior

    class Look(bp.Method):
        name = "look"

        def run(self, program, runner):
            raise StopIteration(program.prior.loc, runner.scaling.target.shift)

    with pytest.raises(StopIteration) as seen:
        bp.fit(RELU, X, Y + 5, Look(), prior=earlier)
    np.testing.assert_array_equal(seen.value.args[0], earlier.predictor.loc)
    assert seen.value.args[1] == pytest.approx(Y[:30].mean())
