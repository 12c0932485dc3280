"""The design of the speed table, and its verdict on accuracy. Nothing here is timed."""

from itertools import product

import numpy as np

from benchmarks.speed_table import design
from benchmarks.speed_table.__main__ import is_as_accurate
from bnnppl.methods import METHODS


def test_the_published_cells_cover_every_method_and_every_size_through_every_interface():
    cells = design.published_cells()
    assert set(cells) <= set(design.all_cells())
    assert {cell.method for cell in cells} == {*METHODS, "guide"}
    assert {cell[1:] for cell in cells} == set(product(design.SIZES, design.INTERFACES))


def test_only_a_clear_loss_counts_as_less_accurate():
    theirs, noise = np.random.default_rng(0).normal(size=(2, 400))
    assert is_as_accurate(theirs - 0.01, theirs)
    assert is_as_accurate(theirs - 0.05 + noise - noise.mean(), theirs)
    assert not is_as_accurate(theirs - 0.05, theirs)
