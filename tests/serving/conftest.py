import shutil

import pytest

from tests.serving.toy import Counter
from tf_hrl.serving.export import export_policy


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """A run folder whose versions 1 and 2 have the gains 3 and 2. Tests do not change it."""
    root = tmp_path_factory.mktemp("toy")
    for gain in (3.0, 2.0):
        export_policy(Counter(gain), root / "policy")
    return root


@pytest.fixture
def policy_dir(toy_run, tmp_path):
    """A policy folder of the test's own, holding version 1."""
    return shutil.copytree(toy_run / "policy" / "1", tmp_path / "policy" / "1").parent
