"""Reading older formats, on arrays small enough to check by eye. tests/release has whole runs."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.config.reading import read_config
from tf_hrl.config.statements import in_force
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.core.tensors import Packer, spec, zeros
from tf_hrl.core.variables import PackedVariable, load_variables, named_variables
from tf_hrl.hierarchy.relabellers.base import LowerTurn, Segment
from tf_hrl.memory.memory import Experience, Memory, Position
from tf_hrl.runs.migrations import Migration, OlderArrays

COUNTS = ["kept_steps", "episodes", "unscheduled_steps", "episode_length", "episode_return"]


def format_1(arrays):
    return OlderArrays(arrays, {}, 1)


def counts(fields):
    specs = collections.namedtuple("Counts", fields)(*[spec()] * len(fields))
    return PackedVariable(zeros(specs, 1), Packer(specs, tf.float64))


def test_columns_are_read_in_the_releases_order_whatever_the_order_is_now():
    held, saved = counts(COUNTS[::-1]), format_1({"training/counts/parts": np.arange(5.0)[None]})
    load_variables({"training/counts/parts": held.parts}, saved)
    assert [float(getattr(held.read(), name)[0]) for name in COUNTS] == [0, 1, 2, 3, 4]
    assert saved.columns == {}


@pytest.mark.parametrize(
    ("fields", "named"), [([*COUNTS, "new"], "no column 'new'"), (COUNTS[1:], "take 4 columns")]
)
def test_a_field_that_format_1_lacks_or_that_is_gone_is_refused(fields, named):
    saved = format_1({"training/counts/parts": np.zeros((1, 5))})
    with pytest.raises(UsageError, match=named):
        load_variables({"training/counts/parts": counts(fields).parts}, saved)


def test_variables_that_format_1_passed_over_keep_their_values_with_a_note(caplog):
    names = ["agent/q", "agent/_q", "agent/helper/w", "goals/scale", "relabellers/0/lowest"]
    variables = {f"level_0/{name}": tf.Variable(1.0) for name in names}
    load_variables(variables, format_1({"level_0/agent/q": np.float32(7)}))
    # Of `q` and `_q`, the release saved the later one, as "q".
    assert [float(x) for x in variables.values()] == [1, 7, 1, 1, 1]
    [note] = caplog.messages
    assert note.endswith(", ".join(f"level_0/{x}" for x in names if x != "agent/_q") + ".")


@pytest.mark.parametrize("name", ["level_0/agent/actor/weights", "input/late/observation/0/1"])
def test_what_format_1_always_saved_must_be_there(name):
    with pytest.raises(UsageError, match=f"no '{name}'"):
        load_variables({name: tf.Variable(1.0)}, format_1({}))


def test_a_segments_float_stacks_become_frames_of_bytes():
    flag, view = spec(dtype=tf.bool), {"a": spec(2, 1), "image": spec(2, 1, 1, 3, dtype=tf.uint8)}
    below = LowerTurn(spec(0), spec(0), flag, spec(0), flag, Segment(view, spec(2, 0), spec(2)))
    specs = Experience({}, spec(), spec(), {}, flag, flag, spec(0), spec(0), spec(0), (), below)
    memory = Memory(specs, rows=1, length=1, segment_depths={"image": 3})
    # action, reward, four flags, then the segment: a, two stacks of three, and its actions.
    item = [0.5, 2, 0, 0, 0, 0, 8, 9, 10, 20, 255, 20, 255, 40, -1, 1]
    ring = "training/trainers/level_0/memory/ring/"
    saved = format_1({ring + "items": np.float32([item, item]), ring + "count": np.int64([1])})
    load_variables(named_variables({ring.removesuffix("/ring/"): memory}), saved)

    assert memory.segments["image"].frames.used_items()[0].tolist() == [10, 20, 255, 40]
    segment = memory.read(Position(np.int64([0]), np.int64([0]))).below.segment
    assert segment.observation["image"].numpy().ravel().tolist() == item[8:14]
    assert segment.observation["a"].numpy().ravel().tolist() == [8, 9]
    assert segment.action.numpy().tolist() == [[-1, 1]]


def test_a_migration_drops_and_renames_settings():
    migration = Migration(dropped_settings=["A.x", "A.y = None"], renamed_settings={"A.z": "B.w"})
    config = read_config([], ["A.x = 1", "a/A.y = None", "A.y = 2", "a/A.z = 3"])
    assert list(map(str, in_force(map(migration.binding, config.bindings)))) == [
        "A.y = 2",
        "a/B.w = 3",
    ]


def test_a_migration_adds_drops_and_renames_arrays_and_columns():
    migration = Migration(
        new_arrays=["fresh"],
        new_columns={"now/parts:added": 7},
        dropped=["gone", "now/parts:unused"],
        renamed={"then/": "now/", "figure": "metric"},
    )
    old, new = counts(["figure", "unused", "kept"]), counts(["added", "kept", "metric"])
    arrays = {"then/parts": np.array([[1.0, 2, 3]]), "gone": np.zeros(1)}
    variables = {"now/parts": new.parts, "fresh": tf.Variable(5.0)}
    saved = SavedArrays(arrays, {"then/parts": old.parts.packed_columns})
    load_variables(variables, migration.arrays(saved, variables))
    assert (new.parts.numpy().tolist(), float(variables["fresh"])) == ([[7, 3, 1]], 5)
