"""Events from a step's info or from predicates, as directives and as inputs."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tests import toys
from tf_hrl.agents import PDQNAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.events import EVENT_INPUTS, remember
from tf_hrl.hierarchy import EventBonus, RandomGoals, Subtasks
from tf_hrl.serving import load_policy
from tf_hrl.serving.evaluation import evaluate_export, evaluate_graph
from tf_hrl.serving.export import export_policy

PDQN = partial(PDQNAgent, hidden_sizes=[8], batch_size=4)


class Clock(toys.GymCounter):
    """`ding` holds at time 1 and 4, and `done/late` from 3 on. Neither is there when false."""

    def step(self, action):
        *results, _ = super().step(action)
        time = self.state[0]
        return *results, ({"ding": True} if time in (1, 4) else {}) | {"done": {"late": time >= 3}}


def second(observation):
    return observation[0] == 2


EVENTS = ["ding", "done/late", second, "never"]
ENV = partial(Clock, 5)


def history(*steps, count=3):
    memory = [np.zeros([1, count], np.float32)] * 3
    for step in steps:
        memory = remember(memory, np.float32([[index in step for index in range(count)]]))
    return dict(zip(EVENT_INPUTS, map(tf.constant, memory), strict=True))


def test_the_levels_see_which_events_hold_have_happened_and_in_what_order(tmp_path):
    worker = toys.level(PDQN, in_action_space=Subtasks(EVENTS), relabellers=[RandomGoals()])
    graph = toys.build([toys.level(PDQN, learners=[EventBonus()]), worker], ENV, limits=[1, 3])
    graph.train_and_act(10)
    seen = toys.stored(graph, 1).next_observation
    flags = [[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [1, 1, 0, 0], [0, 1, 0, 0]]
    assert seen["events"].numpy().tolist() == flags * 2
    assert seen["events_happened"][-1].numpy().tolist() == [1, 1, 1, 0]
    np.testing.assert_allclose(seen["events_recency"][-1], [1, 0.7, 0.49, 0], rtol=1e-6)
    (bonus,) = graph.levels[0].learners
    assert bonus.counts.numpy().tolist() == [2, 2, 2, 0]
    assert bonus.bonus(toys.stored(graph)).numpy().sum() == pytest.approx(6 / np.sqrt(3))

    version = export_policy(graph.policy, tmp_path)
    exported, live = evaluate_export(version, graph.env_params, 1), evaluate_graph(graph, 1)
    assert exported.metrics["info/events/second/last"] == 1
    policy, env = load_policy(version, events=EVENTS), ENV()
    observation, info = env.reset()
    for step in range(5):
        observation, *_, info = env.step(policy.act(observation, step == 0, info=info))
    (evaluator,) = graph._evaluators.values()
    np.testing.assert_allclose(
        env.received, evaluator.env.model.internal_env.received[-5:], atol=1e-5
    )
    assert live.episodes == exported.episodes
    with pytest.raises(UsageError, match="Pass each step's info"):
        policy.act(observation, False)
    with pytest.raises(UsageError, match=r"events=, the predicates \['second'\]"):
        load_policy(version).act(observation, True)


@pytest.mark.parametrize(
    ("knowledge", "steps", "allowed"),
    [
        ({}, [], "abc"),
        ({}, [{1}], "ac"),
        ({"order": "abc"}, [], "a"),
        ({"order": "abc"}, [{0}, ()], "b"),
        ({"order": "abc"}, [{1}, {0}, ()], "bc"),  # b came too early, so it is still to do.
        ({"order": "abc"}, [{1}, ()], "a"),
        ({"order": "ab"}, [{0}, {1}, ()], "c"),
        ({"prerequisites": {"c": "ab"}}, [{0}, ()], "ab"),
        ({"prerequisites": {"c": "ab"}}, [{0}, {1}, ()], "abc"),
    ],
)
def test_an_order_or_prerequisites_mask_the_manager(knowledge, steps, allowed):
    flags = Subtasks(list("abc"), **knowledge).can_start(history(*steps))
    assert flags.numpy().tolist() == [[*(x in allowed for x in "abc"), True]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": ["done/lat"]}, "is not in a step's info, which has 'done/late'"),
        ({"events": [lambda x: True]}, "needs a name of its own"),
        ({"events": {"odd": lambda x: x}}, "The event 'odd' must give one bool"),
        ({"events": ["a"], "order": ["a", "b"]}, "names 'b', which is none of the events"),
        ({"events": list("ab"), "prerequisites": {"a": "b", "b": "a"}}, "break the circle"),
        ({}, "Subtasks.events is empty"),
    ],
)
def test_events_that_cannot_work_are_refused(arguments, message):
    def train():
        worker = toys.level(PDQN, in_action_space=Subtasks(**arguments))
        toys.build([toys.level(PDQN), worker], ENV, limits=[1, 3]).heatup(2)

    with pytest.raises(UsageError, match=message):
        train()


class Errands(gymnasium.Env):
    """On a line, the left end, the right end and the left end again have to be visited."""

    observation_space, action_space = spaces.Box(-3, 3, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place, self.left = 0, [-3, 3, -3]
        return np.float32([0]), {}

    def step(self, action):
        self.place = min(max(self.place + 2 * action - 1, -3), 3)
        self.left = self.left[self.place == self.left[0] :]
        info = {"left": self.place == -3, "right": self.place == 3, "middle": self.place == 0}
        return np.float32([self.place]), 1e-4 * (not self.left), not self.left, False, info


@pytest.mark.slow
def test_the_preset_finds_an_order_that_repeats_an_event_under_a_tiny_reward():
    settings = {"Subtasks.events": ["right", "middle", "left", "never"]}
    settings |= {"EnvironmentParameters.max_frames": 40, "ScheduleParameters.evaluation_steps": 0}
    settings["level_1/PDQNAgent.epsilon_steps"] = 3000
    with closing(tf_hrl.Model("subtasks", Errands, 100, settings)) as model:
        model.train(30_000, progress_bar=False)
        assert model.evaluate(1).episodes[0]["length"] <= 21  # 15 at best, and 40 if it fails
