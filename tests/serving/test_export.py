import errno
import json
import resource
import shutil
import tempfile

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.serving.toy import Counter, columns
from tf_hrl.core.errors import UsageError
from tf_hrl.serving.description import read_description, space_from_json, space_to_json
from tf_hrl.serving.export import export_policy
from tf_hrl.serving.model import Model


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


@pytest.mark.parametrize("limit", [100, 5000], ids=["the description", "the graph"])
def test_a_failed_write_gives_its_reason_and_no_version_appears(tmp_path, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            export_policy(Counter(), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, tempfile.gettempdir())
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_named_and_no_version_appears(tmp_path, monkeypatch):
    def copy(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy)
    with pytest.raises(OSError, match="No space left") as caught:
        export_policy(Counter(), tmp_path)
    assert caught.value.filename == str(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_graph_checks_shapes_as_tensorflow_serving_does_not(toy_run):
    step = Model(toy_run / "policy" / "1").signatures["serving_default"]

    def run(**changes):
        values = columns(3, **changes)
        return step({name: np.array(values[name], x.dtype) for name, x in step.inputs.items()})

    assert run()["action"].tolist() == [[13, 16]] * 3
    for changes in ({"observation_arm_position": [[1.0]] * 3}, {"state": [[0.0]]}):
        with pytest.raises(UsageError, match=r"The shapes must be is_first \(rows,\), state"):
            run(**changes)
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(observation_arm_position=[1.0, 2.0, 3.0])


def test_an_older_format_is_read(toy_run, monkeypatch):
    monkeypatch.setattr("tf_hrl.serving.description.FORMAT_VERSION", 2)
    assert read_description(toy_run / "policy" / "1")["format_version"] == 1
