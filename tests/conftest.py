import gc
import os
from tempfile import TemporaryDirectory

import jax
import pytest

os.environ["MPLBACKEND"] = "Agg"
gc.set_threshold(100_000)  # tracing makes many objects, and few of them in cycles


@pytest.fixture(scope="session", autouse=True)
def _keep_compiled_code_on_disk():
    """Most of the suite's time is compilation, and many modules fit the same small models."""
    with TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        yield


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_code():
    """Thousands of compiled programs would exhaust the memory mappings that one process may have."""
    yield
    jax.clear_caches()


@pytest.fixture
def on_the_cpu():
    """For tests of code that only the CPU runs. Unlike `jax.default_device`, this holds in every thread."""
    before = jax.config.jax_default_device
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    yield
    jax.config.update("jax_default_device", before)
