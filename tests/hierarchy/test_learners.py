"""Learners see each action once, sample windows, and rescore; agents keep state in the carry."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import spec
from tf_hrl.hierarchy import GoalSpace, Learner, OffPolicyCorrection, Skills
from tf_hrl.hierarchy.relabellers.base import LowerTurn, Segment


class Summing(Learner):
    def build(self, level):
        super().build(level)
        self.total = tf.Variable(0.0)

    def observe(self, experience, mask):
        self.total.assign_add(tf.reduce_sum(tf.where(mask, experience.reward, 0.0)))
        return {"total": self.total}


class Sampling(Learner):
    window_length, batch_size, updates_per_step = 3, 64, 0.5

    def build(self, level):
        self.windows = []

    def learn(self, window, rng):
        self.windows.append(window)
        return {"draw": rng.uniform([])}


class Doubling(Learner):
    def rescore(self, window):
        doubled = window.experience._replace(reward=2 * window.experience.reward)
        return window._replace(experience=doubled)


class Paths(Learner):
    needs_below = True

    def build(self, level):
        self.paths = []

    def observe(self, experience, mask):
        if mask[0]:
            run = experience.below
            self.paths.append(run.segment.achieved[0, : run.length[0], 0].numpy().tolist())


class Stepping(toys.Scripted):
    """Acts a tenth of the number of its earlier actions."""

    state_spec = {"count": spec(1)}

    def step(self, observation, state, exploration):
        return state["count"] / 10, {"count": state["count"] + 1}


def test_each_level_has_its_own_learner_which_observes_each_action_once_and_is_saved():
    levels = toys.scripted_levels([1], learners=[Summing()])
    graph = toys.build(levels, toys.Counter, [1, 4])
    graph.heatup(4)
    graph.improve([lines := toys.Lines()], max_steps=10)
    weights = graph.get_weights()
    assert [weights[f"level_{i}/learners/0/total"] for i in (0, 1)] == [36, 55]
    assert lines[-1]["levels"][0]["summing_total"] == (10 + 36) / 2


@pytest.mark.parametrize("rollout_steps", [None, 2])
def test_windows_end_with_the_episode_and_the_memory(rollout_steps):
    agent = partial(toys.Scripted, rollout_steps=rollout_steps)
    graph = toys.build([toys.level(agent, learners=[Sampling()])], partial(toys.Counter, [4]))
    graph.heatup(2)
    graph.train_and_act(4)
    windows = graph.levels[0].learners[0].windows
    assert len(windows) == 2
    rewards = tf.where(windows[-1].valid, windows[-1].experience.reward, 0).numpy()
    wanted = {(1, 2, 3), (2, 3, 4), (3, 4, 0), (4, 0, 0), (1, 2, 0), (2, 0, 0)}
    assert set(map(tuple, rewards)) == wanted

    state = graph.get_state()
    graph.train_and_act(4)
    later = graph.get_state()
    graph.set_state(state)
    graph.train_and_act(4)
    assert toys.changed(later, graph.get_state()) == []


@pytest.mark.parametrize("rollout_steps", [None, 2])
def test_a_learner_rescores_the_agents_batches(rollout_steps):
    agent = partial(toys.Scripted, rollout_steps=rollout_steps)
    graph = toys.build([toys.level(agent, learners=[Doubling()])], partial(toys.Counter, reward=3))
    graph.train_and_act(2)
    batch = graph.levels[0].agent.batches[-1]
    assert set(getattr(batch, "transitions", batch).reward) == {6}
    assert [name for name in graph.get_state() if "learners" in name] == []


def test_a_learner_needs_no_agent_and_can_get_the_path_below():
    manager, worker = toys.scripted_levels([1])
    skills = Skills([lambda observation: tf.zeros([1])])
    levels = [manager, toys.level("dqn", in_action_space=toys.Milestone())]
    levels += [toys.level(None, in_action_space=skills, learners=[Summing()])]
    graph = toys.build(levels, toys.Counter, [1, 2, 1])
    graph.heatup(4)
    assert graph.levels[2].learners[0].total == 10

    graph = toys.build(
        [toys.level(toys.Scripted, learners=[Paths()]), worker], partial(toys.Counter, [5]), [1, 3]
    )
    graph.heatup(5)
    assert graph.levels[0].learners[0].paths == [[0, 1, 2], [3, 4]]


def test_a_frozen_levels_learner_stands_still():
    graph = toys.build([toys.level(toys.Scripted, learners=[Summing()], frozen=True)], toys.Counter)
    graph.train_and_act(2)
    assert graph.levels[0].learners[0].total == 0


@pytest.mark.parametrize(
    ("learner", "message"),
    [(Summing, "level_0: Each of learners must be an instance"), (Paths(), "needs a level below")],
)
def test_a_learner_that_does_not_fit_is_refused(learner, message):
    with pytest.raises(UsageError, match=message):
        toys.build([toys.level(toys.Scripted, learners=[learner])], toys.Counter)


def test_state_moves_with_a_levels_own_actions_and_restarts_with_its_turn(tmp_path):
    levels = [toys.level(Stepping), toys.level(Stepping, in_action_space=toys.Milestone())]
    graph = toys.build(levels, partial(toys.Counter, [7]), [1, 3])
    graph.train_and_act(10)
    manager, worker = (toys.stored(graph, index) for index in (0, 1))
    assert manager.agent_state["count"][:, 0].numpy().tolist() == [0, 1, 2, 0]
    np.testing.assert_allclose(10 * worker.action[:, 0], [0, 1, 2, 0, 1, 2, 0, 0, 1, 2])

    policy, actions = toys.exported(graph, tmp_path), []
    for t in range(5):
        actions.append(policy.act(np.float32([[t, 0]]), is_first=t == 0)[0, 0])
    np.testing.assert_allclose(actions, worker.action[:5, 0], atol=1e-6)
    np.testing.assert_allclose(policy.directives["directive_1"], [[toys.SPAN / 10]], rtol=1e-5)


def test_the_correction_unrolls_a_workers_state():
    manager = toys.level(toys.Scripted, relabellers=[OffPolicyCorrection(stride=2)])
    graph = toys.build(
        [manager, toys.level(Stepping, in_action_space=toys.Milestone())], toys.Counter, [1, 3]
    )
    taken = tf.constant([[[0.0], [0.1], [0.5]]])
    segment = Segment({"observation": tf.zeros([1, 3, 2])}, tf.zeros([1, 3, 1]), taken)
    run = LowerTurn(tf.zeros([1, 1]), None, None, tf.constant([3], tf.int64), None, segment)
    errors = graph.levels[0].relabellers[0]._errors(tf.zeros([2, 1]), run)
    np.testing.assert_allclose(errors, [[0.09], [0.09]], rtol=1e-5)


def test_a_state_of_another_shape_is_refused():
    class Wrong(Stepping):
        def step(self, observation, state, exploration):
            return state["count"], {"count": state["count"][:, 0]}

    with pytest.raises(UsageError, match="but its state_spec is"):
        toys.build([toys.level(Wrong)], toys.Counter).heatup(1)


def test_an_end_goal_does_not_cost_the_top_level_its_estimates():
    class Estimating(Learner):
        reach = None

        def estimate(self, evidence):
            return {"reach": 7}

    worker = toys.level("td3", in_action_space=GoalSpace([0], 0, 9))
    levels = [toys.level("td3", learners=[Estimating()]), worker]
    graph = toys.build(levels, toys.Counter, limits=[1, 3], end_goal=[9])
    assert graph.levels[0].learners[0].reach == 7
