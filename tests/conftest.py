import os

import jax
import pytest

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    """Thousands of compiled programs would exhaust the memory mappings that one process may have."""
    yield
    jax.clear_caches()
