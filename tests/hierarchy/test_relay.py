"""Finding the effector, guiding it to the object, and the means of a stronger hindsight."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tests import toys
from tf_hrl.agents.targets import SeenReturns
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.hierarchy import HindsightGoals, Relay

ORDER = [5, 2, 7, 0, 3, 6, 1, 4]
HAND = [ORDER.index(0), ORDER.index(1)]
TURN = np.array([[0.6, -0.8], [0.8, 0.6]])


class Magnet(gymnasium.Env):
    """A hand drags a puck that it is near. Its actions are turned, and the third does nothing.

    The observation is a shuffle of the hand, the puck, the hand's velocity and the way to the puck.
    """

    action_space = spaces.Box(-1, 1, (3,))

    def __init__(self, unit=1.0, shift=0.0, is_own=False, room=1.0):
        self.unit, self.shift, self.is_own, self.room = unit, shift, is_own, room
        sizes = {"observation": 8, "achieved_goal": 2, "desired_goal": 2}
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, (n,), np.float64) for name, n in sizes.items()}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck, self.goal = self.np_random.uniform(-self.room, self.room, (3, 2))
        return self.seen(np.zeros(2)), {}

    def step(self, action):
        move = 0.15 * TURN @ action[:2]
        self.puck = self.puck + move * (np.linalg.norm(self.puck - self.hand) < 0.2)
        self.hand = self.hand + move
        seen = self.seen(move)
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}))
        return seen, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.2 * self.unit)

    def seen(self, move):
        hand, puck, goal = (self.unit * x + self.shift for x in (self.hand, self.puck, self.goal))
        numbers = np.concatenate([hand, puck, self.unit * move, puck - hand])[ORDER]
        achieved = hand if self.is_own else puck
        return {"observation": numbers, "achieved_goal": achieved, "desired_goal": goal}


def relayed(env=Magnet, agent="td3", eager=True, **options):
    level = toys.level(agent, learners=[Relay(**options)], memory_size=4000, updates_per_step=0)
    return toys.build([level], env, eager=eager, max_frames=30, num_envs=4)


@pytest.mark.parametrize(("unit", "shift"), [(1.0, 0.0), (1e-4, 0.0), (1.0, 1e7)])
def test_the_hand_is_found_in_any_order_and_unit(unit, shift):
    found = relayed(partial(Magnet, unit, shift)).estimates["level_0/0"]
    assert found["effector"] == HAND
    assert 0.05 < found["near"] / unit < 0.1  # half of what is a little under the reach of 0.2
    assert found["step"] / unit == pytest.approx(0.15 / 3**0.5, rel=0.05)


def test_where_the_goal_is_the_agents_own_position_nothing_is_guided():
    graph = relayed(partial(Magnet, is_own=True))
    assert graph.estimates["level_0/0"] == {"effector": []}
    assert graph.levels[0].learners[0].updates_per_step == 0


def test_guided_actions_head_for_the_puck_and_keep_what_moves_nothing():
    graph = relayed(partial(Magnet, 1.0, 1e7), eager=False, share=1.0)
    graph.heatup(100)
    graph.train_and_act(3000)
    stored, relay = toys.stored(graph), graph.levels[0].learners[0]
    action = tf.fill([len(stored.reward), 3], 0.5)
    guided = relay.guide(stored.observation, stored.target, stored.achieved, action, Rng(0)).numpy()
    way = stored.observation["observation_observation"].numpy()[:, [ORDER.index(6), ORDER.index(7)]]
    length, move = np.linalg.norm(way, axis=1), guided[:, :2] @ TURN.T
    cosine = (way * move).sum(1) / length / np.linalg.norm(move, axis=1)
    assert np.quantile(cosine[length > 0.2], 0.1) > 0.9
    assert np.median(guided[:, 2]) == pytest.approx(0.5, abs=0.1)
    assert (guided[length < 0.05] == 0.5).all()
    assert np.mean(length < 0.2) > 0.5  # Chance gives under a tenth.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effector": [0]}, "has 1 entries, and achieved_goal 2"),
        ({"effector": [0, 8]}, "Relay.effector"),
        ({"agent": "ppo"}, "needs an off-policy agent"),
        ({"env": "Pendulum-v1"}, "needs a goal environment"),
    ],
)
def test_what_cannot_be_guided_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        relayed(**arguments)


def test_targets_are_bounded_by_the_returns_that_the_rewards_so_far_allow():
    returns, no = SeenReturns(), np.zeros(3, bool)
    target, discount = tf.constant([-20.0, -3.0, 5.0]), tf.fill([3], 0.9)
    clipped = returns.clip(target, tf.constant([-1.0, -1.0, 0.0]), no, discount)
    np.testing.assert_allclose(clipped, [-10, -3, 0], 1e-6)
    clipped = returns.clip(target, tf.constant([0.0, 0.0, 2.0]), [False, False, True], discount)
    np.testing.assert_allclose(clipped, [-10, -3, 2], 1e-6)


def test_a_share_of_goals_are_the_tasks_own_from_any_episode():
    level = toys.level("td3", relabellers=[HindsightGoals(share=0.0, task_share=1.0)])
    graph = toys.build([level], Magnet, max_frames=5)
    graph.heatup(40)
    sample = graph.collector.trainers["level_0"].draw()
    drawn, own = sample.experience.target.numpy(), sample.stored.target.numpy()
    assert {*map(tuple, drawn)} <= {*map(tuple, toys.stored(graph).target.numpy())}
    assert (drawn != own).any(axis=1).mean() > 0.5


@pytest.mark.slow
def test_the_preset_moves_the_puck_and_stores_what_it_found(tmp_path):
    settings = {"EnvironmentParameters.max_frames": 30, "ScheduleParameters.evaluation_steps": 0}
    settings |= {"TD3Agent.hidden_sizes": [64, 64], "TD3Agent.batch_size": 128}
    with closing(tf_hrl.Model("relay", partial(Magnet, room=0.5), 100, settings)) as model:
        model.train(25_000, progress_bar=False)
        assert model.evaluate(40).metrics["success_rate"] >= 0.6  # Chance gives 0.2.
        model.save(tmp_path / "run")
    assert f"Relay.effector = {HAND}" in (tmp_path / "run/config.gin").read_text()


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_near_the_origin_the_pusher_is_told_from_the_way_to_the_block(seed):
    level = toys.level("td3", learners=[Relay()])
    graph = toys.build([level], "tf_hrl/BlockMaze-v0", eager=False, seed=seed)
    assert graph.estimates["level_0/0"]["effector"] == [0, 1]


@pytest.mark.parametrize(("options", "rate"), [({"room": 50.0}, 0), ({"is_own": True}, 1)])
def test_any_agent_with_hindsight_logs_how_often_the_achieved_goal_moves(options, rate):
    level = toys.level("td3", relabellers=[HindsightGoals()])
    graph = toys.build([level], partial(Magnet, **options), max_frames=5)
    graph.heatup(20)
    assert graph.collector.figures()["level_0/moved_rate"] == rate
