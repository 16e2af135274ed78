import pytest

from tests.release.kept import DATA


@pytest.fixture(autouse=True)
def _kept_tasks(monkeypatch):
    monkeypatch.syspath_prepend(DATA)
    monkeypatch.setenv("PYTHONPATH", str(DATA), prepend=":")
