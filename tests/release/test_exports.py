"""Each run of the release evaluates and exports as it did, and reading leaves it as it is."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.commands import command, files
from tests.release.kept import RUNS, assert_holds, copy_of, expected, expected_arrays


@pytest.mark.parametrize("name", RUNS)
def test_a_kept_run_evaluates_and_exports_with_its_recorded_actions(name, tmp_path, capsys):
    root = copy_of(name, tmp_path)
    before = files(root)
    assert command("evaluate", "--root_dir", root, "--episodes", 3) == 0
    assert_holds(json.loads(capsys.readouterr().out.splitlines()[-1]), expected(name)["evaluation"])

    assert command("export", "--root_dir", root) == 0
    exported = root / "policy/2"
    assert {path: x for path, x in files(root).items() if exported not in path.parents} == before

    for version in (root / "policy/1", exported):
        assert_acts_as_recorded(name, version)


def assert_acts_as_recorded(name, export):
    model = tf.saved_model.load(str(export))
    state = model.signatures["initial_state"](batch_size=tf.constant(3))["state"]
    inputs, recorded = expected_arrays(name, "inputs"), expected_arrays(name, "outputs")
    for step in range(len(inputs["is_first"])):
        given = {key: x[step] for key, x in inputs.items()}
        outputs = model.signatures["serving_default"](state=state, **given)
        state = outputs.pop("state")
        assert outputs.keys() == recorded.keys()
        for key, x in outputs.items():
            np.testing.assert_allclose(x.numpy(), recorded[key][step], 1e-4, 1e-4, strict=True)
