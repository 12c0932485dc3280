"""The examples show what they say."""

import pytest

from examples import friction, many_modes, step_size_bias


@pytest.mark.slow
def test_cycles_find_the_modes_that_sgld_misses(tmp_path):
    found = many_modes.main(tmp_path / "plot.png")
    assert found["SGLD"] <= 6
    assert found["Cyclical SGLD"] >= 20


@pytest.mark.slow
def test_friction_keeps_the_chain_at_the_posterior(tmp_path):
    without, with_friction = friction.main(tmp_path / "plot.png").values()
    assert without > 2
    assert with_friction == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_only_hmc_is_unbiased_at_a_large_step(tmp_path):
    variances = step_size_bias.main(tmp_path / "plot.png", steps=[1.0])
    assert [found[0] for found in variances.values()] == pytest.approx([2, 3.4 / 2.4, 1], rel=0.04)
