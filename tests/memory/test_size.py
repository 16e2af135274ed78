"""What replay takes: a segment's images, the whole before it is allocated, and checkpoints."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import spec, zeros
from tf_hrl.filters import FrameStack
from tf_hrl.hierarchy import GoalSpace, OffPolicyCorrection
from tf_hrl.hierarchy.relabellers.base import LowerTurn, Segment
from tf_hrl.memory import stores
from tf_hrl.memory.memory import Experience, Memory, Position
from tf_hrl.memory.stores import Ring
from tf_hrl.runs.checkpoints import Checkpoint, read_checkpoint, write_checkpoint


def managers_specs(steps, *image):
    flag, goal = spec(dtype=tf.bool), spec(2)
    view = {"image": spec(*image, dtype=tf.uint8)}
    seen = {"image": spec(steps, *image, dtype=tf.uint8), "speed": spec(steps, 1)}
    below = LowerTurn(goal, goal, flag, spec(), flag, Segment(seen, spec(steps, 2), spec(steps, 2)))
    return Experience(view, goal, spec(), view, flag, flag, goal, goal, goal, (), below)


def hiro_over_images(**options):
    seen = spaces.Dict(
        observation=spaces.Box(-1, 1, (1,)), image=spaces.Box(0, 255, (6, 6, 1), "u1")
    )
    level = partial(toys.level, "td3", input_filter=[FrameStack(4)], **options)
    levels = [
        level(relabellers=[OffPolicyCorrection()]),
        level(in_action_space=GoalSpace(low=-1, high=1)),
    ]
    return toys.build(levels, partial(toys.Noise, seen, spaces.Box(-1, 1, (1,))), 5)


@pytest.mark.parametrize(("depth", "channels"), [(1, 3), (4, 1), (2, 3)])
def test_a_segments_stacks_come_back_whole_from_one_copy_of_each_frame(depth, channels):
    specs, depths = managers_specs(3, 2, 2, depth * channels), {"image": depth}
    arguments = (specs, 2, 4, depths, False, True, depths)
    memory, experience = Memory(*arguments), zeros(specs, 2)
    frames = np.random.default_rng(0).integers(256, size=(2 + depth, 2, 2, 2, channels), dtype="u1")
    stacks = np.stack([np.concatenate(frames[i : i + depth], axis=-1) for i in range(3)], axis=1)
    experience.below.segment.observation["image"] = tf.constant(stacks)
    memory.add(experience, tf.constant([True, True]))

    found = memory.read(Position(np.arange(2), np.zeros(2, np.int64))).below.segment.observation
    np.testing.assert_array_equal(found["image"].numpy(), stacks, strict=True)
    assert found["speed"].shape == (2, 3, 1)
    assert memory.segments["image"].frames.used_items()[0].nbytes == frames[:, 0].nbytes
    assert memory.size_in_bytes == sum(x.items.numpy().nbytes for x in memory.rings())


def test_a_managers_replay_over_atari_frames_takes_about_twenty_gigabytes():
    depths = {"image": 4}
    size = Memory(
        managers_specs(10, 84, 84, 4), 1, 200_000, depths, segment_depths=depths, allocates=False
    ).size_in_bytes
    # 13 frames for each segment, and 1.15 for the manager's own observation.
    assert size == pytest.approx(200_000 * 84 * 84 * 14.15, rel=0.005)


def test_all_levels_replays_are_refused_together_before_any_is_allocated(monkeypatch):
    memories = [x.memory for x in hiro_over_images(memory_size=20_000).collector.trainers.values()]
    assert memories[0].segments["observation_image"].frames.items.shape[1] == (5 + 3) * 6 * 6
    total = sum(memory.size_in_bytes for memory in memories)
    monkeypatch.setattr(resources, "available_bytes", lambda: total - 1)
    monkeypatch.setattr(Ring, "allocate", lambda *_: pytest.fail("A ring was allocated."))
    with pytest.raises(UsageError, match="The replay would take .* AgentParameters.memory_size"):
        hiro_over_images(memory_size=20_000)


def test_restoring_a_ring_leaves_nothing_of_later_writes(monkeypatch):
    monkeypatch.setattr(stores, "_PIECE_BYTES", 24)  # three items at a time
    buffer, both = Ring(2, 9, 2), tf.constant([True, True])
    buffer.allocate()
    for step in range(6):
        if step == 3:
            earlier, whole = buffer.used_items(), buffer.items.numpy()
        buffer.append(tf.constant([[step + 1.0, 7], [step + 1, 8]]), both)
    assert earlier[:, 0].tolist() == [1, 1, 2, 2, 3, 3, 0, 0]
    buffer.restore(earlier[:, ::-1], np.array([1, 0]))
    np.testing.assert_array_equal(buffer.items, whole)


def test_a_large_replay_goes_from_its_file_to_its_ring_without_a_copy_in_memory(tmp_path):
    items = np.random.default_rng(0).random((2**13, 2**10), np.float32)
    write_checkpoint(
        tmp_path / "a", Checkpoint(0, {"items": items}, {}, {}, None, [], 0, {}, False)
    )
    buffer = Ring(1, len(items), items.shape[1])
    buffer.allocate()
    tracemalloc.start()
    try:
        buffer.restore(read_checkpoint(tmp_path / "a").state["items"], slice(None))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < items.nbytes / 2
    np.testing.assert_array_equal(buffer.items[:-1], items)
