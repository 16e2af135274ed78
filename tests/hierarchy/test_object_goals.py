"""Goals about objects: which elements are found, and what the agent sees of them."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tf_hrl
from tf_hrl.hierarchy.objects import find_objects

STEPS = 2000


def recorded():
    """Each column of a world in which an arm now and then moves a block or flips a switch."""
    rng, time = np.random.default_rng(0), np.arange(STEPS)
    is_held = time % 100 < 40
    place, angle = np.cumsum(is_held * rng.normal(0, 0.1, (2, STEPS)), axis=1)
    switch, zero = time // 150 % 2, np.zeros(STEPS)
    return {
        "arm": [np.sin(time / 9) + rng.normal(0, 0.01, STEPS)],
        "place": [place],
        "quaternion": [np.cos(angle / 2), zero, zero, np.sin(angle / 2)],
        "switch": [switch, 1 - switch],
        "click": [time % 150 == 0],
        "yaw": [np.cos(angle), np.sin(angle)],
        "constant": [zero + 3],
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("arm place quaternion switch click yaw constant", [1, 6, 7]),
        ("click switch arm", [1, 2]),
        ("arm yaw", [1, 2]),  # a valve
        ("arm arm constant", [0, 1, 2]),  # a maze
    ],
)
def test_objects_are_what_lies_still_and_lasts(names, expected):
    points = np.float32([column for name in names.split() for column in recorded()[name]]).T
    assert find_objects(points[:-1], points[1:]) == expected


def test_what_differs_only_between_episodes_is_no_object():
    arm, mass = recorded()["arm"][0].reshape(4, -1), np.repeat([[1], [2], [3], [4]], STEPS // 4, 1)
    points = np.stack([arm, mass, np.full_like(arm, 0.1)], axis=-1, dtype="f")
    assert find_objects(points[:, :-1].reshape(-1, 3), points[:, 1:].reshape(-1, 3)) == [0, 1, 2]


class Table(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([0.3, 0.5]), {"goal": np.float32([9, -0.25])}

    def step(self, action):
        return np.float32([0.3, 0.5]), 0.0, True, False, {}


def test_a_whole_goal_is_cut_to_the_objects_and_the_run_keeps_them(tmp_path):
    observations = np.float32([*recorded()["arm"], *recorded()["place"]]).T
    ends = np.arange(STEPS) % 500 == 499
    np.savez(
        tmp_path / "data.npz",
        observations=observations,
        actions=observations[:, :1] / 2,
        terminals=ends,
    )
    settings = {"ObjectGoals.low": -1, "ObjectGoals.high": 3, "FlowQAgent.hidden_sizes": [4]}
    with closing(
        tf_hrl.Model("dqc_objects", Table, 0, settings, dataset=tmp_path / "data.npz")
    ) as model:
        level, env = model.graph.levels[0], model.graph.collector.env
        goals, seen = level.in_action_space, env.reset(0)
        target, achieved = goals.task_target(seen, env), level.achieved(seen)
        assert model.graph.estimates["level_0"]["indices"] == [1]
        assert (target.numpy().tolist(), achieved.numpy().tolist()) == ([[-0.25]], [[0.5]])
        encoded = tf.concat(goals.encode(target, achieved), axis=1)
        np.testing.assert_allclose(encoded, [[(-0.25 - 1) / 2, 0.75]])
        model.save(tmp_path / "run")
    assert "ObjectGoals.indices = [1]" in (tmp_path / "run" / "config.gin").read_text()
