"""Masks, switches and integer boxes, from the environment through training to the policy."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import RandomAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK
from tf_hrl.filters import ActionFilter, FrameStack, ObservationNormalization
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import GoalSpace, Skills

THREE, DIALS = spaces.Discrete(3, start=5), spaces.MultiDiscrete([3] * 9)


class OneWay(toys.GymCounter):
    """At time t, element i may only take its value number (t + i) % 3. It insists."""

    def __init__(self, actions=THREE):
        super().__init__(length=4, actions=actions)

    def allowed(self, t):
        return (int(t) + np.arange(np.prod(self.action_space.shape, dtype=int))) % 3

    def action_masks(self):
        return np.eye(3, dtype=bool)[self.allowed(self.state[0])].ravel()

    def step(self, action):
        assert (action - self.action_space.start == self.allowed(self.state[0])).all(), action
        return super().step(action)


class MaskInObservation(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(OneWay())
        entries = {"observation": self.env.observation_space, "action_mask": spaces.Box(0, 1, (3,))}
        self.observation_space = spaces.Dict(entries)

    def observation(self, observation):
        return {"observation": observation, "action_mask": np.float32(self.env.action_masks())}


def play(graph):
    graph.heatup(4)
    graph.train_and_act(4)
    assert graph.evaluate(1)["return_mean"] == 10


@pytest.mark.parametrize(
    ("agent", "actions", "eager"),
    [("ppo", THREE, True), ("ppo", DIALS, True), ("bootstrapped", DIALS, False)],
)
def test_the_bottom_of_a_hierarchy_plays_only_what_is_allowed(agent, actions, eager):
    worker = toys.level(agent, in_action_space=GoalSpace([0], -4, 4))
    graph = toys.build([toys.level(RandomAgent), worker], partial(OneWay, actions), 2, eager=eager)
    play(graph)
    assert graph.levels[1].agent.spaces.observation.vector.shape == [3]

    policy, last = graph.policy, np.tile([False, False, True], (1, np.size(actions.start)))
    assert policy.mask_name == ACTION_MASK
    observation = {"observation": tf.zeros([1, 2]), ACTION_MASK: tf.constant(last)}
    outputs = policy.step(observation, tf.constant([True]), tf.zeros([1, policy.state_size]))
    np.testing.assert_array_equal(outputs["action"][0], actions.start + 2)


def test_a_mask_in_the_observation_is_stored_for_both_states_and_past_the_filters():
    chain = [FrameStack(2, key="action_mask"), ObservationNormalization()]
    graph = toys.build([toys.level("dqn", input_filter=chain)], MaskInObservation)
    play(graph)
    stored, times = toys.stored(graph), np.arange(8) % 4
    np.testing.assert_array_equal(stored.observation[ACTION_MASK], np.eye(3)[times % 3])
    np.testing.assert_array_equal(stored.next_observation[ACTION_MASK], np.eye(3)[(times + 1) % 3])


class TakesTurns(toys.Scripted):
    def act(self, observation, exploration):
        vector, _ = observation  # as an agent that knows of no masks may
        return tf.cast(vector[:, 0], tf.int64) % self.spaces.action_size


def with_skills(*skills, **options):
    return [toys.level(TakesTurns), AgentParameters(in_action_space=Skills(skills), **options)]


def test_skills_get_the_mask():
    def first_allowed(observation, mask):
        return 5 + tf.argmax(mask, axis=1)

    play(toys.build(with_skills(first_allowed, toys.level("dqn")), OneWay))


class FirstTwo(ActionFilter):
    def prepare(self, space):
        return spaces.Discrete(2, start=5)

    def call(self, action):
        return action


@pytest.mark.parametrize(
    "levels",
    [
        [toys.level(TakesTurns)],
        with_skills(toys.level("dqn"), lambda _: 5),
        [toys.level("dqn", output_filter=[FirstTwo()])],
    ],
)
def test_what_takes_no_mask_is_made_to_obey_it(levels):
    graph = toys.build(levels, OneWay)
    play(graph)
    observation = {"observation": tf.zeros([2, 2]), ACTION_MASK: np.eye(3, dtype=bool)[1:]}
    inputs = tf.ones([2], tf.bool), tf.zeros([2, graph.policy.state_size])
    assert graph.policy.step(observation, *inputs)["action"].numpy().tolist() == [6, 7]


def test_each_barred_element_becomes_its_nearest_allowed_value():
    level = toys.build([toys.level("dqn")], partial(OneWay, spaces.MultiDiscrete([3, 3]))).levels[0]
    mask = {ACTION_MASK: tf.constant([[1, 1, 0, 1, 1, 1], [0, 1, 1, 1, 0, 0]])}
    played = level.nearest_allowed(tf.constant([[2, 2], [0, 2]], tf.int64), mask)
    assert played.numpy().tolist() == [[1, 2], [1, 0]]


def test_an_agent_that_picks_one_index_gets_a_table_or_is_refused():
    def with_switches(count):
        actions = spaces.MultiBinary(count)
        return toys.build([toys.level(TakesTurns)], toys.counter("tensor", actions=actions))

    assert with_switches(11).levels[0].agent.spaces.action == spaces.Discrete(2048)
    with pytest.raises(UsageError, match="MultiBinary.16. has too many .* TakesTurns does not"):
        with_switches(16)


@pytest.mark.parametrize("agent", ["td3", "dqn", "skill"])
def test_an_integer_box_gets_integers(agent):
    levels = with_skills(lambda _: [2.9, 1.2]) if agent == "skill" else [toys.level(agent)]
    graph = toys.build(levels, toys.counter("gymnasium", actions=spaces.Box(1, 3, (2,), np.int8)))
    graph.heatup(16)
    played = np.unique(toys.simulator(graph).received).tolist()
    assert played == ([1, 3] if agent == "skill" else [1, 2, 3])
    inputs = tf.constant([True]), tf.zeros([1, graph.policy.state_size])
    assert graph.policy.step({"observation": tf.zeros([1, 2])}, *inputs)["action"].dtype == tf.int64
