"""The rules of the built-in tensor tasks, against values worked out on paper."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.envs.tasks.block_maze import BlockMaze, BlockState
from tf_hrl.envs.tasks.decision_process import DecisionProcess
from tf_hrl.envs.tasks.four_rooms import FourRooms
from tf_hrl.envs.tasks.layouts import LAYOUTS
from tf_hrl.envs.tasks.point_maze import PointMaze, PointState, SparsePointMaze

NAMES = [
    "PointMaze",
    "SparsePointMaze",
    "BlockMaze",
    "KeyDoor",
    "DeepSea",
    "ExplorationChain",
    "DecisionProcess",
    "FourRooms",
]


def play(name, actions, **kwargs):
    """The return, and the last step's observation, termination, truncation and info."""
    env, total = gymnasium.make(f"tf_hrl/{name}-v0", **kwargs), 0.0
    env.reset(seed=0)
    for action in actions:
        observation, reward, *ending = env.step(action)
        total += reward
    return total, observation, *ending


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized", "ignore:.*unconventional shape")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_passes(name):
    env = gymnasium.make(f"tf_hrl/{name}-v0").unwrapped
    check_env(env, skip_render_check=not hasattr(env, "layout"))


def test_the_chain_pays_ten_for_going_right_and_little_for_going_left():
    total, observation, terminated, truncated, _ = play("ExplorationChain", [1] * 27)
    assert (total, observation.sum(), terminated, truncated) == (10, 20, False, True)
    assert play("ExplorationChain", [0] * 27)[0] == pytest.approx(0.027)
    assert play("ExplorationChain", [1], length=4)[1].tolist() == [1, 1, 1, 0]
    assert play("ExplorationChain", [1], length=4, one_hot=True)[1].tolist() == [0, 0, 1, 0]


def test_deep_sea_pays_only_for_the_diagonal_under_bsuites_mapping():
    right = np.random.RandomState(42).binomial(1, 0.5, [5, 5])
    total, observation, terminated, _, info = play("DeepSea", np.diag(right), size=5)
    assert (total, observation.sum(), terminated) == (pytest.approx(0.99), 0, True)
    assert info == {"is_success": True, "bad_episode": False}
    total, *_, info = play("DeepSea", np.diag(right) ^ [0, 0, 0, 0, 1], size=5)
    assert total == pytest.approx(-4 * 0.01 / 5)
    assert info == {"is_success": False, "bad_episode": True}
    total, observation, *_ = play("DeepSea", 1 - right[:2, 0], size=5)
    assert (total, np.argwhere(observation).tolist()) == (0, [[2, 0]])


@pytest.mark.parametrize(("share_right", "mean"), [(1.0, 0.208), (0.5, 0.018), (0.0, 0.01)])
def test_the_decision_process_has_the_derived_mean_returns(share_right, mean):
    task, rng, rows = DecisionProcess(), Rng(0), 10_000
    state, total, going = task.reset(rows, rng), 0.0, np.ones(rows, bool)
    while going.sum() > 2:
        action = tf.cast(rng.bernoulli([rows], share_right), tf.int64)
        state, reward, terminated = task.step(state, action, rng)
        total, going = total + reward.numpy()[going].sum(), going & ~terminated.numpy()
    assert total / rows == pytest.approx(mean, rel=0.12)


def test_four_rooms_has_walls_doorways_and_a_target_twenty_steps_away():
    assert play("FourRooms", [3, 2, *[1] * 9])[1].tolist() == [4, 0]
    way = [0] * 2 + [1] * 8 + [0] * 8 + [1] * 2
    total, cell, terminated, _, info = play("FourRooms", way)
    assert (total, cell.tolist(), terminated, info["is_success"]) == (1, [10, 10], True, True)
    other_way = [1] + [0] * 9 + [1] * 9 + [0]
    assert play("FourRooms", other_way)[0] == 1
    with pytest.raises(UsageError, match="not a free cell"):
        FourRooms(target=(5, 0))


def test_a_slip_goes_evenly_in_the_other_three_directions():
    start, up = tf.fill([6000, 2], np.int64(2)), tf.zeros([6000], tf.int64)
    cells = FourRooms(slip=0.3).step(start, up, Rng(0))[0]
    found, counts = np.unique(cells, axis=0, return_counts=True)
    assert found.tolist() == [[1, 2], [2, 1], [2, 3], [3, 2]]
    np.testing.assert_allclose(counts / 6000, [0.1, 0.1, 0.7, 0.1], atol=0.02)


def test_the_point_turns_then_moves_and_stops_at_walls():
    maze, up = PointMaze(), np.pi / 2
    state = PointState(
        tf.constant([[0, 0], [0, 0], [0, 1.9], [8, 1.9]]),
        tf.constant([0, 0, up, up]),
        tf.constant([[0.0, 8.0]] * 4),
    )
    action = tf.constant([[0.5, 0.25], [-7, 0], [1, 0], [1, 0]])
    state, reward, terminated = maze.step(state, action, Rng(0))
    wanted = np.array([[0.1 * np.cos(0.25), 0.1 * np.sin(0.25)], [-0.2, 0], [0, 1.9], [8, 2.1]])
    np.testing.assert_allclose(state.position, wanted, atol=1e-6)
    np.testing.assert_allclose(reward, -np.linalg.norm(wanted - [0, 8], axis=1), rtol=1e-6)
    assert not terminated.numpy().any()
    near = state._replace(position=tf.constant([[2.4, 8], [2.6, 8], [0, 5.6], [0, 5.4]]))
    assert maze.info(near)["is_success"].numpy().tolist() == [True, False, True, False]


def test_the_mazes_targets_are_uniform_in_training_and_far_in_evaluation():
    targets = PointMaze().reset(2000, Rng(0)).target.numpy()
    np.testing.assert_allclose([targets.min(0), targets.max(0)], [[-2, -2], [10, 10]], atol=0.05)
    assert play("PointMazeEval", [np.float32([0, 0])])[1]["desired_goal"].tolist() == [0, 8]
    corridor = PointMaze(["#####", "#..R#", "#####"], cell_size=1, target="far")
    assert corridor.target.tolist() == [-2, 0]


def test_the_sparse_maze_pays_near_a_target_that_lies_in_a_free_cell():
    maze = SparsePointMaze()
    state = maze.reset(2000, Rng(0))
    cells = np.unique(np.round(state.target / 4), axis=0)
    assert cells.tolist() == [[0, 0], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1], [2, 2]]
    state = PointState(tf.constant([[0.9, 8], [1.1, 8]]), tf.zeros(2), tf.constant([[0.0, 8]] * 2))
    state, reward, terminated = maze.step(state, tf.zeros([2, 2]), Rng(0))
    assert (reward.numpy().tolist(), terminated.numpy().any()) == ([0, -1], False)
    assert maze.info(state)["is_success"].numpy().tolist() == [True, False]
    large = SparsePointMaze(LAYOUTS["complex"], **maze.default_eval_kwargs)
    targets = np.unique(large.reset(50, Rng(0)).target, axis=0)
    assert targets.tolist() == [[8, 16], [8, 24], [20, 4], [20, 24]]
    assert (maze.max_frames, large.max_frames) == (500, 4 * 20 * 20)


def test_the_door_is_a_wall_until_the_key_is_held():
    assert play("KeyDoor", [1] * 3, layout=["K.R.DG"], slip=0)[1].tolist() == [1, 0, 0]
    to_key = [0] * 3 + [1] * 14 + [2]
    to_target = [0] + [3] * 11 + [0] * 10 + [1] * 11 + [0]
    total, cell, terminated, _, info = play("KeyDoor", to_key + to_target, slip=0)
    assert (total, cell.tolist(), terminated) == (1, [14, 14, 1], True)
    assert info == {"is_success": True, "has_key": True}
    with pytest.raises(UsageError, match="has no key"):
        play("KeyDoor", [], layout=["R.DG"])


def test_the_mixed_maze_is_a_rotation_of_the_pose_and_fresh_noise():
    env = gymnasium.make("tf_hrl/MixedPointMaze-v0").unwrapped
    (first, info), (second, *_) = env.reset(seed=0), env.step([0, 0])
    before, after = (x["observation"] @ env.task._rotation.T for x in (first, second))
    assert set(first) == {"observation", "desired_goal"}
    np.testing.assert_allclose(before[:2] * 6 + 4, info["xy"], atol=1e-5)  # It spans -2 to 10.
    np.testing.assert_allclose(before[:4], after[:4], atol=1e-5)
    assert np.abs(before[4:] - after[4:]).mean() > 0.3


def test_the_pixel_maze_shows_the_body_and_the_nose_where_they_are():
    observation, info = gymnasium.make("tf_hrl/PixelPointMaze-v0").reset(seed=0)
    picture, axis = observation["observation"].astype(float), np.linspace(-2.9, 10.9, 32)
    body, nose = (
        np.array([x.sum(0) @ axis, x.sum(1) @ axis[::-1]]) / x.sum()
        for x in (picture[..., 0], picture[..., 1])
    )
    np.testing.assert_allclose(body, info["xy"], atol=0.05)
    np.testing.assert_allclose(nose - body, [0.9, 0], atol=0.12)
    assert (picture[16, 8, 2], picture[16, 26, 2]) == (255, 0)  # the wall, and the way round it


@pytest.mark.parametrize(
    ("block", "pusher", "action", "ends"),
    [
        ([0, 0], [-1.5, 0], [1, 0], [[0, 0], [-1.2, 0]]),
        ([0, 0], [-0.7, 0], [1, 0], [[0.2, 0], [-0.4, 0]]),
        ([0, 0], [-0.6, 0], [-1, 0], [[0, 0], [-0.9, 0]]),
        ([0, 0], [-0.24, -0.48], [0, 1], [[0.24, 0.18], [-0.24, -0.18]]),
        ([0, 1.3], [0, 0.7], [0, 1], [[0, 1.3], [0, 0.7]]),
        ([4, 0], [0, 1.9], [1, 1], [[4, 0], [0.3, 1.9]]),
    ],
    ids=["apart", "a push", "no pull", "a glance", "held by a wall", "along a wall"],
)
def test_the_block_moves_only_out_of_the_pushers_way(block, pusher, action, ends):
    block, pusher, action = (tf.constant([x], tf.float32) for x in (block, pusher, action))
    state, reward, _ = BlockMaze().step(BlockState(block, pusher, pusher * 0), action, Rng(0))
    np.testing.assert_allclose(tf.concat(state[:2], 0), ends, atol=1e-5)
    assert reward == -(np.hypot(*ends[0]) > 1).astype(float)
