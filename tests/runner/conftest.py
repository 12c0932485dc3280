import pytest

from bnnppl.runner import runner


@pytest.fixture(autouse=True)
def _a_thread_for_each_chain(monkeypatch):
    """On any device, unless a test asks for vectorised chains."""
    monkeypatch.setattr(runner, "on_cpu", lambda: True)
