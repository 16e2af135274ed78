import pytest

from tests.release.kept import DATA
from tf_hrl.config.trust import trusting


@pytest.fixture(autouse=True)
def _kept_tasks(monkeypatch):
    monkeypatch.chdir(DATA)  # where the offline run's episodes are
    monkeypatch.syspath_prepend(DATA)
    monkeypatch.setenv("PYTHONPATH", str(DATA), prepend=":")
    with trusting():  # Another user wrote them, and some import that module.
        yield
