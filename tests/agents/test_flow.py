"""Chunks of actions, and flows."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tests import toys
from tests.datasets.files import Line, saved, walks
from tf_hrl.agents import (
    ActionChunks,
    Agent,
    AgentSpaces,
    FlowBCAgent,
    FlowQAgent,
    PPOAgent,
    TD3Agent,
)
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.filters import RewardNormalization
from tf_hrl.graph import DatasetParameters
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy


class Clock(gymnasium.Env):
    """It shows the time, pays the action, and ends after seven steps."""

    observation_space, action_space = spaces.Box(0, 7, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(action[0]), self.time == 7, False, {}


class Stamps(Agent):
    """Each action is a tenth of the time at which it was planned, and a hundredth of its place."""

    supports = frozenset({"discount"})

    def __init__(self, spaces):
        super().__init__(spaces, discount=0.5, batch_size=64)

    def act(self, observation, exploration):
        return observation.vector / 10 + np.arange(3, dtype="f") / 100

    def learn_from_batch(self, batch, rng):
        self.batch = batch
        return {}


def test_a_chunk_is_played_blind_and_learnt_from_as_one_action(tmp_path):
    level = toys.level(partial(ActionChunks, agent=Stamps, length=3), input_filter=[])
    graph = toys.build([level], Clock)
    graph.train_and_act(14)
    played = [0, 0.01, 0.02, 0.3, 0.31, 0.32, 0.6]
    np.testing.assert_allclose(toys.stored(graph).action[:, 0], played * 2, atol=1e-6)

    batch = graph.levels[0].agent.agent.batch
    starts = batch.observation.vector.numpy()[:, 0].astype(int)
    assert set(starts) == set(range(7))
    for row, start in enumerate(starts):
        chunk = played[start : start + 3]
        np.testing.assert_allclose(batch.action[row], (chunk + 2 * chunk[-1:])[:3], atol=1e-6)
        np.testing.assert_allclose(batch.reward[row], chunk @ 0.5 ** np.arange(len(chunk)), 1e-5)
        assert batch.terminal[row] == (start >= 4)
        assert batch.next_observation.vector[row, 0] == start + len(chunk)
        assert batch.discount[row] == 0.5 ** len(chunk)

    policy = toys.exported(graph, tmp_path)
    served = [policy.act(np.float32([t]), t == 0)[0] for t in [*range(7), *range(2)]]
    np.testing.assert_allclose(served, played + played[:2], atol=1e-6)


def test_a_new_chunk_is_drawn_once_enough_of_the_last_is_played():
    level = toys.level(partial(ActionChunks, agent=Stamps, length=3, played=2), input_filter=[])
    graph = toys.build([level], Clock)
    graph.train_and_act(7)
    played = [0, 0.01, 0.2, 0.21, 0.4, 0.41, 0.6]
    np.testing.assert_allclose(toys.stored(graph).action[:, 0], played, atol=1e-6)
    with pytest.raises(UsageError, match="ActionChunks.played must be a number from 1 to 3"):
        toys.build([toys.level(partial(ActionChunks, agent=Stamps, length=3, played=4))], Clock)


def flow_q(**settings):
    agent = AgentSpaces(Features(tf.TensorSpec([1])), spaces.Box(-1, 1, (1,)))
    return FlowQAgent(agent, hidden_sizes=[16], learning_rate=0.01, **settings)


def test_the_action_is_the_mean_of_the_elites():
    agent, seen = flow_q(candidates=8, elites=3), Features(tf.constant([[0.5], [-2.0]]))
    drawn = agent.flow.draw(seen, 8, None).numpy()
    for row, action in enumerate(agent.act(seen, None)):
        q = agent.critic_net(Features(tf.repeat(seen.vector[row, None], 8, 0)), drawn[row])
        np.testing.assert_allclose(action, drawn[row][np.argsort(q)[-3:]].mean(0), atol=1e-6)


@pytest.mark.parametrize("reward_range", [None, (-1, 0)])
@pytest.mark.parametrize(("optimism", "expected"), [(0.5, -0.5), (0.8, -0.2)])
def test_q_is_that_expectile_of_the_returns(reward_range, optimism, expected):
    agent = flow_q(discount=0.5, optimism=optimism, reward_range=reward_range)
    seen, action = Features(tf.ones([2, 1])), tf.zeros([2, 1])
    batch = Transition(seen, action, tf.constant([-1.0, 0]), seen, tf.ones(2, bool), (), tf.ones(2))
    update = tf.function(lambda: agent.learn_from_batch(batch, Rng(0)))
    for _ in range(400):
        update()
    np.testing.assert_allclose(agent.critic_net(seen, action), expected, atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [{"reward_range": (0, -1)}, {"reward_range": (-1, 0), "discount": 1}, {"elites": 33}],
)
def test_settings_of_the_critic_that_contradict_each_other_are_refused(settings):
    with pytest.raises(UsageError, match=f"FlowQAgent.{next(iter(settings))}"):
        flow_q(**settings)


def chunks_of_a_flow(**settings):
    agent = partial(ActionChunks, agent=partial(FlowQAgent, hidden_sizes=[4], **settings))
    return toys.build([toys.level(agent, input_filter=[RewardNormalization()])], Clock)


def test_a_range_of_rewards_keeps_them_in_the_tasks_units():
    assert chunks_of_a_flow().levels[0].input.rewards
    assert not chunks_of_a_flow(reward_range=(-1, 1)).levels[0].input.rewards


@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
def test_tflite_chooses_the_same_elites(tmp_path):
    version = export_policy(chunks_of_a_flow(elites=3, flow_steps=2).policy, tmp_path, tflite=True)
    interpreter = tf.lite.Interpreter(str(version / "policy.tflite"))
    start, step = map(interpreter.get_signature_runner, ("initial_state", "serving_default"))
    state, seen = start(batch_size=np.array(1, np.int32))["state"], np.float32([[2]])
    action = step(observation=seen, is_first=np.array([True]), state=state)["action"]
    np.testing.assert_allclose(action[0], load_policy(version).act(seen[0], True), atol=1e-5)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (PPOAgent, Clock, "needs an off-policy agent"),
        (TD3Agent, "CartPole-v1", "continuous"),
        (None, Clock, "Set ActionChunks.agent"),
    ],
)
def test_what_cannot_act_in_chunks_is_refused(agent, env, message):
    with pytest.raises(UsageError, match=message):
        toys.build([toys.level(partial(ActionChunks, agent=agent))], env)


def test_without_a_share_recorded_and_new_steps_are_equally_likely(tmp_path):
    dataset = DatasetParameters(str(either_way(tmp_path, 4)), share=None, imitation_weight=0)
    graph = toys.build([toys.level("td3")], Clock, dataset=dataset)
    graph.heatup(10)
    replay = graph.collector.trainers["level_0"].replay
    recorded, rows = int(tf.reduce_sum(replay.recorded.sizes())), len(replay.recorded.sizes())
    share = np.mean(replay.sample(Rng(0), 4000).row < rows)
    assert share == pytest.approx(recorded / (recorded + 10), abs=0.03)
    with pytest.raises(UsageError, match="imitation_weight to 0"):
        DatasetParameters(share=None)


def either_way(tmp_path, episodes=60):
    """Each episode of `Clock` holds -0.6 or 0.6 throughout."""
    actions = np.repeat(np.resize([-0.6, 0.6], episodes), 7)[:, None]
    time = np.tile(np.arange(7.0), episodes)[:, None]
    ends = {"terminals": time[:, 0] == 6, "timeouts": np.zeros(len(time), bool)}
    arrays = {"observations": time, "next_observations": time + 1, "actions": actions}
    np.savez(tmp_path / "data.npz", rewards=actions[:, 0], **arrays, **ends)
    return tmp_path / "data.npz"


def small(agent):
    settings = {"hidden_sizes": [32, 32], "batch_size": 64, "learning_rate": 3e-3}
    own = {f"{agent}.{name}": value for name, value in settings.items()}
    return own | {"ScheduleParameters.evaluation_steps": 0}


@pytest.mark.slow
def test_a_flow_keeps_both_ways_and_its_export_repeats_its_draws(tmp_path):
    settings = small(FlowBCAgent.__name__) | {"ActionChunks.length": 2}
    with closing(tf_hrl.Model("flow_bc", Clock, 100, settings, dataset=either_way(tmp_path))) as m:
        m.train(3000, progress_bar=False)
        policy = toys.exported(m.graph, tmp_path / "policy")
    first, again = (
        np.ravel([policy.act(np.float32([0]), step == 0) for step in range(60)]) for _ in "ab"
    )
    np.testing.assert_array_equal(first, again)
    assert np.median(np.abs(np.abs(first) - 0.6)) < 0.1
    assert 0.2 < np.mean(first > 0) < 0.8
    assert np.mean(first[::2] * first[1::2] > 0) > 0.9  # A chunk keeps to one way.


@pytest.mark.slow
def test_qc_takes_the_better_of_the_recorded_ways_and_goes_on_online(tmp_path):
    settings = small("FlowQAgent") | {"DatasetParameters.pretraining_updates": 2500}
    with closing(tf_hrl.Model("qc", Clock, 100, settings, dataset=either_way(tmp_path))) as model:
        model.train(400, progress_bar=False)
        assert 2500 <= model.graph.collector.trainers["level_0"].updates < 2700
        assert model.evaluate(1).metrics["return_mean"] > 0.5 * 7  # The data's mean is 0.


@pytest.mark.slow
def test_dqc_reaches_goals_from_aimless_walks(tmp_path):
    settings = small("FlowQAgent") | {"FlowQAgent.discount": 0.9}
    with closing(tf_hrl.Model("dqc", Line, 100, settings, dataset=saved(tmp_path, walks()))) as m:
        m.train(3000, progress_bar=False)
        assert m.evaluate(20).metrics["success_rate"] >= 0.9
