"""A gymnasium environment, stepped from inside the loop's XLA program."""

import sys
import threading

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.core.errors import UserEnvironmentError
from tf_hrl.graph import Callback, EnvironmentEpisodes, ScheduleParameters
from tf_hrl.xla.callbacks import XlaCallback


class Watched(toys.GymCounter):
    """Notes the thread of each step, and fails where it is told to."""

    def __init__(self):
        super().__init__()
        self.threads, self.fails_after = set(), None

    def step(self, action):
        self.threads.add(threading.current_thread())
        if len(self.received) == self.fails_after:
            raise KeyError("the simulator is gone")
        return super().step(action)


class Strides(Callback):
    def __init__(self):
        self.steps = []

    def on_progress(self, graph):
        self.steps.append(graph.env_steps)


@pytest.fixture(scope="module")
def watched():
    schedule = ScheduleParameters(150, 20, 20, 0)
    graph = toys.build(toys.scripted_levels([]), Watched, eager=False, schedule=schedule)
    strides = Strides()
    graph.improve([strides])
    yield graph, toys.simulator(graph), strides.steps
    graph.close()


def test_the_environment_takes_just_the_steps_that_are_counted_on_one_thread(watched):
    graph, env, _ = watched
    assert len(env.received) == graph.env_steps
    assert env.threads == {threading.main_thread()}


def test_the_first_call_after_heatup_is_short(watched):
    _, _, steps = watched
    assert steps[steps.index(150) + 1] == 151


def test_a_failed_step_leaves_the_steps_before_it_whole_and_training_can_go_on(watched):
    graph, env, _ = watched
    env.fails_after = graph.env_steps + 3
    with pytest.raises(UserEnvironmentError, match="the simulator is gone"):
        graph.train_and_act(10)
    assert graph.env_steps == env.fails_after
    env.fails_after = None
    graph.train_and_act(2)
    assert [entry[0] for entry in toys.transitions(graph)] == list(range(len(env.received)))


@pytest.mark.skipif(sys.platform != "linux", reason="XLA calls Python only on Linux")
def test_the_graph_loop_that_stands_in_elsewhere_gives_the_same_bits(monkeypatch):
    def run():
        options = {"eager": False, "num_envs": 2, "max_frames": 7}
        graph = toys.build([toys.level("td3")], "Pendulum-v1", **options)
        graph.heatup(8)
        graph.train_and_act(40)
        traced = graph.collector.loop.program._list_all_concrete_functions()[0].graph
        uses_graph_loop = "PyFunc" in str(traced.as_graph_def())
        return graph.get_state(), graph.evaluate(EnvironmentEpisodes(3)), uses_graph_loop

    state, line, uses_graph_loop = run()
    monkeypatch.setattr(XlaCallback, "is_available", lambda: False)
    other_state, other_line, other_uses_graph_loop = run()
    assert (uses_graph_loop, other_uses_graph_loop) == (False, True)
    assert not toys.changed(state, other_state)
    assert line == other_line


class Modelled(toys.GymCounter):
    """From its third step on, its reward comes from a plain `tf.function` and a Keras model."""

    def __init__(self):
        super().__init__()
        self.double = tf.function(lambda x: 2 * x, autograph=False)
        self.model = keras.Sequential([keras.Input([1]), keras.layers.Rescaling(5.0)])
        self.model.compile(jit_compile=False)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if reward >= 3:
            reward = self.model.predict_on_batch(self.double(np.float32([[reward]])))
        return observation, reward, *rest


@pytest.mark.parametrize("loop", ["xla", "graph", "overlap"])
def test_a_step_may_call_tensorflow(loop, monkeypatch):
    if loop == "graph":
        monkeypatch.setattr(XlaCallback, "is_available", lambda: False)
    options = {"eager": False, "max_frames": 4, "overlap": loop == "overlap"}
    graph = toys.build(toys.scripted_levels([]), Modelled, **options)
    graph.train_and_act(8)
    assert [entry[2] for entry in toys.transitions(graph)] == [1, 2, 30, 40] * 2
    if loop != "overlap":  # which evaluates as the first does
        assert graph.evaluate(EnvironmentEpisodes(1))["return_mean"] == 73


class Countdown(gymnasium.Env):
    """Each episode draws its length, and pays 1 a step. All copies count their steps together."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 20, (1,)),
        gymnasium.spaces.Discrete(2),
    )
    sharing_is_safe, steps = True, 0

    def reset(self, *, seed=None, options=None):
        self.left = np.random.default_rng(seed).integers(1, 20)
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        Countdown.steps += 1
        return np.float32([self.left]), 1.0, self.left == 0, False, {}


def test_evaluation_takes_no_step_beyond_its_episodes():
    graph = toys.build([toys.level("dqn")], Countdown)
    for seed in (1, 2):
        Countdown.steps = 0
        episodes = graph.play(EnvironmentEpisodes(30), seed).episodes
        lengths = [np.random.default_rng(x["seed"]).integers(1, 20) for x in episodes]
        assert [x["return"] for x in episodes] == lengths
        assert Countdown.steps == sum(lengths)
