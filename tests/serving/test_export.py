import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.serving.toy import Counter
from tf_hrl.core.errors import UsageError
from tf_hrl.serving.description import read_description, space_from_json, space_to_json
from tf_hrl.serving.export import export_policy


def test_the_asset_describes_inputs_outputs_and_spaces(toy_run):
    description = read_description(toy_run / "policy" / "1")
    assert description["inputs"] == {
        "observation_arm_position": {
            "dtype": "float32",
            "shape": [None, 2],
            "path": ["Arm Position"],
        },
        "observation_extras_0": {"dtype": "int64", "shape": [None], "path": ["extras", 0]},
        "observation_extras_1": {"dtype": "uint8", "shape": [None, 1, 2], "path": ["extras", 1]},
        "is_first": {"dtype": "bool", "shape": [None]},
        "state": {"dtype": "float32", "shape": [None, 1]},
    }
    assert description["outputs"] == {
        "action": {"dtype": "float32", "shape": [None, 2]},
        "state": {"dtype": "float32", "shape": [None, 1]},
        "directive_1": {"dtype": "int64", "shape": [None]},
    }
    assert space_from_json(description["observation_space"]) == Counter.observation_space
    assert description["notes"] == Counter.notes


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([-np.inf, 0.0]), np.array([1.0, np.inf]), dtype=np.float64),
        spaces.Box(-np.inf, np.inf, ()),
        spaces.Box(0, 255, (84, 84, 3), np.uint8),
        spaces.Box(-3, 7, (2,), np.int32),
        spaces.Discrete(4, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
        spaces.Dict({1: spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(3))])}),
    ],
    ids=str,
)
def test_spaces_survive_as_short_strict_json(space):
    text = json.dumps(space_to_json(space), allow_nan=False)
    assert space_from_json(json.loads(text)) == space
    assert len(text) < 300


def test_an_operation_without_a_tflite_builtin_is_named_and_no_version_appears(tmp_path):
    class Exotic(Counter):
        def step(self, *inputs):
            outputs = super().step(*inputs)
            return outputs | {"action": tf.math.special.dawsn(outputs["action"])}

    with pytest.raises(UsageError, match="Dawsn"):
        export_policy(Exotic(), tmp_path, tflite=True)
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_an_os_error_and_no_version_appears(tmp_path, monkeypatch):
    def save(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", save)
    with pytest.raises(OSError, match="No space left") as caught:
        export_policy(Counter(), tmp_path)
    assert caught.value.filename == str(tmp_path)
    assert list(tmp_path.iterdir()) == []
