"""The bonus for novelty, grids of codes, and policies that sample."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tests import toys
from tf_hrl.agents import PPOAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.filters import Categories, ObservationNormalization
from tf_hrl.hierarchy import Novelty

PPO = partial(PPOAgent, hidden_sizes=[8], rollout_steps=4, epochs=1)


class Path(gymnasium.Env):
    """Goes through `places`, in any unit, and pays nothing."""

    action_space = spaces.Discrete(2)

    def __init__(self, places, unit=1.0):
        self.places = np.float32(places).reshape(len(places), -1) * np.float32(unit)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.places.shape[1:])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.places[0], {}

    def step(self, action):
        self.time += 1
        return self.places[self.time], 0.0, False, self.time == len(self.places) - 1, {}


def walked(places, steps, unit=1.0, **options):
    level = toys.level("dqn", input_filter=[], learners=[Novelty(scale=1, **options)])
    graph = toys.build([level], partial(Path, places, unit))
    graph.heatup(steps)
    return graph, graph.levels[0].learners[0]


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_first_visits_of_each_episode_are_paid_in_standard_units(unit):
    graph, novelty = walked([0, 1, 0, 2, 2], 8, unit)
    stored = toys.stored(graph)
    np.testing.assert_allclose(stored.notes[novelty.name], [0.25 + np.log(2), 0] * 4, 1e-6)
    np.testing.assert_allclose(novelty.bonus(stored), [1, -1] * 4, atol=1e-3)
    figures = novelty.observe(stored, np.ones(8, bool))
    assert (round(float(figures["coverage"])), figures["learned"]) == (3, 0)
    assert graph.evaluate(EnvironmentEpisodes(1))["return_mean"] == 0


def test_a_new_mixture_of_known_values_pays_less_than_a_new_value():
    graph, novelty = walked([[0, 0], [1, 1], [0, 1], [1, 2], [0, 1]], 4)
    expected = [0.25 + np.log(3), 0.25, 0.25 + np.log(2), 0]
    np.testing.assert_allclose(toys.stored(graph).notes[novelty.name], expected, 1e-6)


def test_where_nothing_repeats_the_bonus_is_the_elliptical_one():
    graph, novelty = walked([0, 1, 1.001, -9], 3, measure="learned")
    stored = toys.stored(graph)
    assert walked(range(9), 104)[1]._is_learned()
    notes = 4 * (stored.notes[novelty.name].numpy() - np.log1p([1, 0, 1]))  # less the new values
    assert notes[0] == pytest.approx(np.log1p(32 / 0.1), rel=1e-3)  # 32 numbers of size 1
    assert notes[1] < np.log(2) + 0.01 < 2 < notes[2]  # Once seen, a point's length is at most 1.


class Codes(toys.Noise):
    def __init__(self):
        super().__init__(spaces.Box(0, 255, (3, 4, 2), np.uint8), spaces.Discrete(3))


def test_a_grid_reaches_the_agent_as_its_codes(tmp_path):
    level = toys.level(PPO, input_filter=[Categories(), ObservationNormalization()])
    graph = toys.build([level], Codes)
    graph.train_and_act(8)
    grid = np.arange(24, dtype=np.uint8).reshape(1, 3, 4, 2) * 11
    (level,) = graph.levels
    features = level.input.features({"observation": tf.constant(grid)}, tf.zeros([1, 0]))
    assert features.vector.shape == (1, 0)
    np.testing.assert_array_equal(features.images[0], grid)
    assert toys.exported(graph, tmp_path).act(grid[0], True) in range(3)


class Blind(gymnasium.Env):
    """It shows nothing, and pays once both actions have been taken."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, wanted=2):
        self.wanted = wanted

    def reset(self, *, seed=None, options=None):
        self.taken = []
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.taken.append(int(action))
        is_over = len(self.taken) == 12
        reward = is_over and len(set(self.taken)) == self.wanted
        return np.zeros(1, "f"), float(reward), is_over, False, {}


@pytest.mark.parametrize(("wanted", "max_steps"), [(1, None), (2, None), (2, 3)])
def test_evaluation_leaves_the_export_acting_in_the_better_way(wanted, max_steps, tmp_path):
    schedule = tf_hrl.graph.ScheduleParameters(0, 4, EnvironmentEpisodes(3), 4)
    graph = toys.build([toys.level(PPO, acting="best")], partial(Blind, wanted), schedule=schedule)
    graph.improve(max_steps=max_steps)
    played = []
    for policy in [toys.exported(graph, tmp_path / x) for x in "ab"]:
        played.append([int(policy.act(np.zeros(1, "f"), step == 0)) for step in range(12)])
    assert played[0] == played[1]
    assert len(set(played[0])) == wanted


def test_an_agent_that_cannot_sample_is_not_asked_to():
    with pytest.raises(UsageError, match="sampl"):
        toys.build([toys.level("dqn", acting="sampled")], Blind)


class Corridor(gymnasium.Env):
    """The reward is 24 steps away, and two actions in three lead back."""

    observation_space, action_space = spaces.Discrete(25), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = max(self.place + (1 if action == self.place % 3 else -1), 0)
        return self.place, float(self.place == 24), self.place == 24, False, {}


@pytest.mark.slow
def test_the_preset_finds_a_reward_that_chance_does_not():
    settings = {"EnvironmentParameters.max_frames": 50, "ScheduleParameters.evaluation_steps": 0}
    with closing(tf_hrl.Model("explore", Corridor, 100, settings)) as model:
        model.train(60_000, progress_bar=False)
        assert model.evaluate(1).metrics["return_mean"] == 1


def test_two_of_one_name_are_refused_since_they_would_share_their_visits():
    with pytest.raises(UsageError, match="Two learners are named 'novelty'"):
        toys.build([toys.level("dqn", learners=[Novelty(), Novelty(scale=1)])], "CartPole-v1")
