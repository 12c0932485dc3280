"""Run as a process of its own: loads each fit in a folder, checks it against the results beside it, and names it.

Fits of the Pyro network are loaded with its NumPyro twin, since a file does not depend on the language.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

import bnnppl as bp
from tests.problems import network

if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.nc"):
        posterior = bp.load(path, partial(network, activation=jax.nn.relu) if "pbp" in path.stem else network)
        with np.load(path.with_suffix(".npz")) as before:
            np.testing.assert_allclose(
                posterior.predict(before["x"]).draws, before["draws"], 0, 2e-5, err_msg=path.stem
            )
            assert posterior.summary() == before["summary"], posterior.summary()
        print(path.stem)
    assert not {"torch", "xarray"} & sys.modules.keys()
