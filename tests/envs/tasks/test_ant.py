import copy
import runpy
import sys

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from tests.envs.tasks.test_drawing import colour_at
from tf_hrl.core import spaces
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tasks import ant_model, ant_registry, drawing
from tf_hrl.envs.tasks.ant import AntFall, AntMaze, AntPush
from tf_hrl.envs.tasks.sparse_ant import SparseAntBottleneck, SparseAntMaze
from tf_hrl.envs.wrappers import get_env

PAPER_TARGETS = {AntMaze: [0, 16], AntPush: [0, 19], AntFall: [0, 27, 4.5]}
each_task = pytest.mark.parametrize("task", PAPER_TARGETS)
REST = np.zeros(8)

ant_registry.register_ant_tasks()


def placed(task, *position, **kwargs):
    env = task(**kwargs)
    env.reset(seed=0)
    env.data.qpos[: len(position)] = position
    return env


def shove(env, velocity, steps):
    """Moves the ant without a gait, by setting its speed before each step."""
    for _ in range(steps):
        env.data.qvel[:2] = velocity
        observation = env.step(REST)[0]
    return observation["observation"][:3]


def block_offset(env):
    return env.data.qpos[15:]


def torques(seed, *shape):
    return np.random.default_rng(seed).uniform(-30, 30, (*shape, 8)).astype(np.float32)


@each_task
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_registered_tasks_pass_the_checker(task):
    env = gymnasium.make(f"tf_hrl/{task.__name__}-v0")
    assert env.spec.max_episode_steps == 500
    check_env(env.unwrapped)


@each_task
def test_evaluation_uses_the_target_of_the_paper(task):
    for env in gymnasium.make(f"tf_hrl/{task.__name__}Eval-v0"), task(**task.default_eval_kwargs):
        assert env.reset(seed=1)[0]["desired_goal"].tolist() == PAPER_TARGETS[task]


def test_registering_needs_no_mujoco_and_making_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    for module in ("ant", "ant_model"):
        monkeypatch.delitem(sys.modules, f"tf_hrl.envs.tasks.{module}")
    runpy.run_path(ant_registry.__file__)["register_ant_tasks"]()
    with pytest.raises(UsageError, match=r"tf_hrl\[mujoco\]"):
        get_env("tf_hrl/AntMaze-v0")


@each_task
def test_the_model_is_the_ant_of_hiro(task):
    env = task()
    model, has_block = env.model, task is not AntMaze
    assert (model.opt.timestep, model.opt.integrator) == (0.02, mujoco.mjtIntegrator.mjINT_RK4)
    assert env.action_space == spaces.box([-30] * 8, [30] * 8)
    assert model.actuator_gear[:, 0].tolist() == [1] * 8
    assert model.qpos0[2] == (4.75 if task is AntFall else 0.75)
    assert set(model.geom_solimp[:, :2].flat) == {0.995 if has_block else 0.8}
    if has_block:
        assert model.body("block_0").mass == (0.001 if task is AntFall else 0.0002)
    env.reset(seed=0)
    shove(env, (0, 0), 10)
    mujoco.mj_forward(model, env.data)
    assert set(env.data.contact.includemargin) == {0.01}


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=5))
def test_merged_boxes_cover_each_cell_once(mask):
    cover = np.zeros(np.shape(mask), int)
    for (left, top), (right, bottom) in ant_model._rectangles(np.array(mask)):
        cover[top:bottom, left:right] += 1
    np.testing.assert_array_equal(cover, mask)


@each_task
def test_steps_match_plain_mujoco_with_its_default_options(task):
    env = placed(task)
    model = copy.copy(env.model)
    model.opt.disableflags = 0
    data = mujoco.MjData(model)
    for step, action in enumerate(torques(0, 20), start=1):
        data.qpos, data.qvel, data.ctrl = env.data.qpos, env.data.qvel, action
        mujoco.mj_step(model, data, nstep=5)
        observation = env.step(action)[0]
        expected = [*data.qpos[:15], *data.qvel[:14], 0.001 * step]
        np.testing.assert_allclose(observation["observation"], expected, atol=1e-4)
        goal = observation["achieved_goal"]
        np.testing.assert_array_equal(goal, observation["observation"][: len(PAPER_TARGETS[task])])


@pytest.mark.parametrize(("velocity", "axis", "wall"), [((0, 2), 1, 4), ((-2, 0), 0, -4)])
def test_walls_stop_the_ant(velocity, axis, wall):
    position = shove(placed(AntMaze), velocity, 80)
    assert 0.7 < position[axis] / wall < 1


def test_the_corridor_does_not():
    assert shove(placed(AntMaze), (2, 0), 80)[0] > 8


def test_the_push_block_slides_aside_and_a_reset_puts_it_back():
    env = placed(AntPush, -6, 8)
    shove(env, (2, 0), 90)
    assert block_offset(env) == pytest.approx([8, 0], abs=0.6)
    env.reset()
    assert block_offset(env).tolist() == [0, 0]


def test_the_push_block_plugs_the_target_cell_when_pushed_straight():
    env = placed(AntPush, 0, 2)
    position = shove(env, (0, 2), 100)
    assert block_offset(env) == pytest.approx([0, 8], abs=0.6)
    assert position[1] < 14


def test_the_fall_block_drops_into_the_chasm_and_bears_the_ant_across():
    env = placed(AntFall, 8, 2)
    for _ in range(300):
        shove(env, (0, 1), 1)
        if block_offset(env)[0] > 7.98:
            break
    shove(env, (0, -1), 5)
    shove(env, (0, 0), 25)
    assert block_offset(env) == pytest.approx([8, -4], abs=0.05)
    path = np.array([shove(env, (0, 2), 1) for _ in range(100)])
    assert path[:, 2].min() > 4
    assert path[-1, 1] > 21


def test_without_the_block_the_ant_falls_in_and_the_episode_goes_on():
    env = placed(AntFall, 0, 10)
    assert shove(env, (0, 2), 50)[2] < 1
    assert env.step(REST)[2:4] == (False, False)


def test_rewards_match_worked_values():
    rewards = AntMaze().compute_reward([[[3, 12]], [[0, 16]]], [0, 16], None)
    np.testing.assert_allclose(rewards, [[-5.0], [0.0]], strict=True)
    assert AntFall().compute_reward([2, 24, -1.5], [0, 27, 4.5], {}) == pytest.approx(-7)


@pytest.mark.parametrize(
    ("task", "position", "distance"),
    [
        (AntMaze, (4.9, 16, 3), 4.9),  # the height does not count
        (AntMaze, (5.1, 16, 3), 5.1),
        (AntFall, (0, 23, 6.55), 4.472),  # here it does: 4 along and, after a step's fall, 2 up
        (AntFall, (0, 23, 8.55), 5.657),
    ],
)
def test_a_step_is_rewarded_by_distance_and_succeeds_within_five(task, position, distance):
    env = placed(task, *position, **task.default_eval_kwargs)
    env.data.qvel[:] = 0
    observation, reward, _, _, info = env.step(REST)
    assert reward == pytest.approx(-distance, abs=0.04)
    assert reward == env.compute_reward(observation["achieved_goal"], observation["desired_goal"])
    assert info["is_success"] is (distance < 5)


@pytest.mark.parametrize(
    ("task", "target", "low", "high"),
    [
        (AntMaze, None, (-4, -4), (20, 20)),
        (AntMaze, (16, 0), (16, 0), (16, 0)),
        (AntPush, None, (0, 19), (0, 19)),
        (AntPush, "uniform", (-16, -4), (16, 20)),
        (AntFall, None, (0, 27, 4.5), (0, 27, 4.5)),
        (AntFall, "uniform", (-4, -4, 0), (12, 28, 5)),
    ],
)
def test_a_new_episode_draws_a_target_and_leaves_the_ant(task, target, low, high):
    env = placed(task, target=target)
    before = env.step(REST)[0]["observation"]
    episodes = [env.new_episode() for _ in range(500)]
    targets = np.array([episode["desired_goal"] for episode in episodes])
    np.testing.assert_allclose([targets.min(0), targets.max(0)], [low, high], atol=0.4)
    np.testing.assert_array_equal(episodes[-1]["observation"], before)
    assert all(episode in env.observation_space for episode in episodes)


@pytest.mark.parametrize(
    ("task", "num_threads"), [(AntMaze, 1), (AntPush, 2), (AntFall, 2), (SparseAntMaze, 2)]
)
def test_a_batch_gives_the_bits_of_lone_steps_whichever_rows_it_has(task, num_threads):
    together, alone = ([task(num_threads=num_threads) for _ in range(4)] for _ in range(2))
    for seed, pair in enumerate(zip(together, alone, strict=True)):
        for env in pair:
            env.reset(seed=seed)
            env.data.qpos[:2] = (8, 3) if task is AntFall else (0, 3)  # against a block or a wall
    batch, rng = task.batch_stepper(together), np.random.default_rng(0)
    for step in range(30):
        rows = rng.permutation(4)[: rng.integers(1, 5)]
        actions = torques(step, len(rows))
        observations, rewards, terminated, successes = batch.step(rows, actions)
        for index, row in enumerate(rows):
            observation, reward, done, _, info = alone[row].step(actions[index])
            for name, value in spaces.split(alone[row].observation_space, observation).items():
                np.testing.assert_array_equal(observations[name][index], value, strict=True)
            np.testing.assert_array_equal(together[row].data.qvel, alone[row].data.qvel)
            assert (rewards[index], terminated[index]) == (reward, done)
            assert successes[index] == info["is_success"]
        if step % 10 == 9:
            together[0].reset()
            alone[0].reset()


def test_a_subclass_with_its_own_step_is_not_stepped_in_a_batch():
    class Cautious(AntMaze):
        def step(self, action):
            return super().step(action / 2)

    assert Cautious.batch_stepper([Cautious()]) is None


def test_rendering_shows_the_state_and_leaves_it_alone():
    env = placed(AntPush, -8, 0, render_mode="rgb_array")
    env.data.qpos[15] = 8
    env.subgoals = [(-8, 8)]
    unrendered = copy.deepcopy(env)
    image = env.render()
    expected = {
        (-8, 0): drawing.ROBOT_COLOUR,
        (0, 8): drawing.FLOOR_COLOUR,
        (8, 8): drawing.BLOCK_COLOUR,
        (0, 19): drawing.TARGET_COLOUR,
        (-7.4, 8): drawing.SUBGOAL_COLOURS[0],
    }
    assert {point: colour_at(image, env.layout, *point) for point in expected} == expected
    np.testing.assert_equal(env.step(REST), unrendered.step(REST))


def test_render_rollout_takes_positions_and_velocities():
    env = get_env("tf_hrl/AntMazeEval-v0")
    ant = env.internal_env.unwrapped
    state = np.r_[16, 8, ant.model.qpos0[2:], np.zeros(14)]
    (frame,) = env.render_rollout([state])
    assert colour_at(frame, ant.layout, 16, 8) == drawing.ROBOT_COLOUR
    with pytest.raises(UsageError, match="15 positions and then 14 velocities"):
        env.render_rollout([state[1:]])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"target": (0, 16, 0)},
        {"target": "far"},
        {"target": (0, 160)},
        {"target": (0, np.nan)},
        {"render_mode": "human"},
        {"num_threads": 0},
    ],
)
def test_bad_settings_are_explained(kwargs):
    with pytest.raises(UsageError, match=next(iter(kwargs))):
        AntMaze(**kwargs)


@pytest.mark.parametrize("action", [np.zeros(7), 0.0, np.full(8, np.nan)])
def test_bad_actions_are_explained(action):
    with pytest.raises(UsageError, match="An ant's action"):
        placed(AntMaze).step(action)


@pytest.mark.parametrize(
    ("name", "steps", "side", "targets"),
    [
        ("Maze", 600, 24, {(0, 16)}),
        ("Bottleneck", 600, 24, {(0, 16)}),
        ("Complex", 2000, 56, {(40, 8), (16, 48), (40, 48), (16, 32)}),
    ],
)
def test_the_sparse_mazes_have_the_limits_and_targets_of_dhrl(name, steps, side, targets):
    training, test = (gymnasium.make(f"tf_hrl/SparseAnt{name}{x}-v0") for x in ("", "Eval"))
    assert training.spec.max_episode_steps == test.spec.max_episode_steps == steps
    assert training.reset(seed=0)[0]["observation"].shape == (29,)
    test.reset(seed=0)
    assert {tuple(test.unwrapped.new_episode()["desired_goal"]) for _ in range(40)} == targets
    env = training.unwrapped
    np.testing.assert_array_equal(env.layout.bounds, [[-4, -4], [side - 4] * 2])
    cells = {tuple(8 * np.round(env.new_episode()["desired_goal"] / 8)) for _ in range(300)}
    assert cells == set(map(tuple, env.layout.cells(".RG")))


@pytest.mark.parametrize(
    ("cell_size", "x", "reward", "success"),
    [(8, 0.4, 0, True), (8, 0.6, -1, True), (8, 5.1, -1, False), (4, 2.6, -1, False)],
)
def test_a_sparse_maze_pays_within_a_half_and_succeeds_farther(cell_size, x, reward, success):
    env = placed(SparseAntMaze, x, 2 * cell_size, 3, cell_size=cell_size, target="marked")
    assert env.step(REST)[1:] == (reward, False, False, {"is_success": success})


def test_the_bottleneck_is_open_only_from_15_4_to_17():
    env = placed(SparseAntBottleneck, render_mode="rgb_array")
    image = env.render()
    for x, free in (12.1, 7), (15.3, 7), (15.5, 20), (16.9, 20), (17.1, 7), (19.9, 7):
        start, along_y = np.array([x, 0.0, 2.0]), np.array([0.0, 1.0, 0.0])
        assert mujoco.mj_ray(env.model, env.data, start, along_y, None, 1, -1, None) == free
        assert (colour_at(image, env.layout, x, 8) == drawing.WALL_COLOUR) == (free == 7)
