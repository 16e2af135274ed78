"""A dataset takes memory in proportion to its size, and saving memory changes none of its rows."""

import resource
import tracemalloc

import numpy as np
import psutil
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.datasets.files import Line, saved, walks
from tests.datasets.test_demonstrations import GOALS, build, recorded
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets import pieces
from tf_hrl.datasets.npz import read_npz
from tf_hrl.datasets.reading import fitted
from tf_hrl.envs.factory import as_batch
from tf_hrl.filters import FrameStack
from tf_hrl.graph import DatasetParameters, ScheduleParameters
from tf_hrl.hierarchy import GoalSpace, HindsightGoals, OffPolicyCorrection
from tf_hrl.training.recorded_memory import RecordedMemory, shared


def uneven(folder, rows, width):
    """Half of the rows are one episode, and the others are episodes of ten."""
    rng, timeouts = np.random.default_rng(0), np.zeros(rows, bool)
    timeouts[rows // 2 - 1 :: 10] = True
    sizes = {"observations": (rows, width), "actions": (rows, 1), "rewards": rows}
    arrays = {key: rng.random(size, np.float32) for key, size in sizes.items()}
    return saved(folder, arrays, timeouts=timeouts), sum(x.nbytes for x in arrays.values())


def wide(width):
    return toys.Noise(spaces.Box(0, 1, (width,)), Line.action_space)


def test_uneven_episodes_take_a_replay_in_proportion(tmp_path):
    path, size = uneven(tmp_path, 4000, 16)
    level = toys.level("td3", in_action_space=GoalSpace(), relabellers=[HindsightGoals()])
    dataset = DatasetParameters(str(path), episode_ends="flags")
    graph = toys.build([level], lambda: wide(16), eager=False, dataset=dataset, end_goal=[0] * 16)
    replay = graph.collector.trainers["level_0"].replay.recorded
    assert int(tf.reduce_sum(replay.sizes())) == 4000 - 201
    assert size < replay.size_in_bytes < 2.5 * size


def test_reading_and_fitting_hold_two_copies_at_most(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE", 4096)
    (path, size), env = uneven(tmp_path, 50_000, 16), as_batch(wide(16))
    tracemalloc.start()
    try:
        episodes = fitted(read_npz(path), env)
        episodes.digest()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.3 * size
    tensor = shared(places := episodes.observations["observation"])
    places[0, 0] = 7
    assert tensor[0, 0] == 7


def test_what_is_worked_out_again_equals_what_would_be_stored(tmp_path, monkeypatch):
    path = saved(tmp_path, walks(3, 6), rewards=np.arange(18.0), timeouts=np.arange(18) == 1)

    def rows():
        top = toys.level("td3", in_action_space=GoalSpace(), relabellers=[OffPolicyCorrection()])
        levels = [top, toys.level("td3", in_action_space=GOALS)]
        dataset = DatasetParameters(str(path), offline=True, episode_ends="flags")
        schedule = ScheduleParameters(steps_between_evaluation_periods=9, evaluation_steps=0)
        graph = toys.build(
            levels, Line, 2, schedule=schedule, dataset=dataset, goal_info_key="goal"
        )
        top, bottom = recorded(graph), recorded(graph, 1)
        is_taken = tf.sequence_mask(top.below.length, 2)
        segment = tf.nest.map_structure(lambda x: x[is_taken], top.below.segment)
        both = top._replace(below=top.below._replace(segment=segment)), bottom
        return tf.nest.map_structure(lambda x: x.numpy().tolist(), both)

    worked_out = rows()
    monkeypatch.setattr(RecordedMemory, "_with", lambda self, experience, find: experience)
    assert worked_out == rows()


def test_stacked_frames_come_back_from_rows_of_different_lengths(tmp_path):
    frames = np.arange(7, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 1), np.uint8)
    arrays = {"observations": frames, "actions": [[0.0]] * 7, "rewards": [0] * 7}
    path = saved(tmp_path, arrays, timeouts=np.arange(7) == 4)
    level = toys.level(toys.Scripted, input_filter=[FrameStack(2)])
    space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    graph = build([level], path, env=lambda: toys.Noise(space, Line.action_space))
    seen = recorded(graph).next_observation["observation"][:, 0, 0]
    assert seen.numpy().tolist() == [[0, 1], [1, 2], [2, 3], [3, 4], [5, 6]]


def test_estimates_from_a_part_of_the_rows_keep_the_extremes():
    x = np.random.default_rng(0).normal(size=(300_000, 8))
    some = x[pieces.telling_rows([x])]
    assert len(some) < len(x) / 2
    np.testing.assert_equal([some.min(0), some.max(0)], [x.min(0), x.max(0)])


@pytest.mark.skipif(not psutil.LINUX, reason="The limit is read on Linux alone.")
def test_a_dataset_beyond_ulimit_is_refused_before_it_is_read(tmp_path):
    path = tmp_path / "large.npz"
    np.savez_compressed(path, observations=np.zeros(10**8, "u1"), actions=[0])
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 25 * 10**7, before[1])
    )
    try:
        with pytest.raises(UsageError, match=r"would take 300 MB, but 2\d\d MB of memory is avail"):
            read_npz(path)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
