"""Which thread steps a gymnasium environment."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.core.tensors import compiled
from tf_hrl.envs.batch import Command
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.host.caller import CallerThread
from tf_hrl.envs.host.inspection import is_known_code
from tf_hrl.envs.wrappers import GymWrapper
from tf_hrl.graph import EnvironmentEpisodes


class OwnLayer(gymnasium.Wrapper):
    pass


class OwnWrapper(GymWrapper):
    pass


def pendulum(**options):
    return gymnasium.make("Pendulum-v1", **options)


@pytest.mark.parametrize(
    ("make", "is_free"),
    [
        (lambda: GymWrapper(pendulum()), True),
        (lambda: GymWrapper(pendulum(render_mode="rgb_array")), False),
        (lambda: GymWrapper(gymnasium.wrappers.ClipAction(OwnLayer(pendulum()))), False),
        (lambda: GymWrapper(gymnasium.wrappers.ClipAction(pendulum())), True),
        (lambda: GymWrapper(gymnasium.wrappers.TransformReward(pendulum(), lambda x: x)), False),
        (lambda: OwnWrapper(pendulum()), False),
        (lambda: GymWrapper(toys.GymCounter()), False),
    ],
)
def test_only_code_that_is_known_to_need_no_thread_of_its_own_goes_without(make, is_free):
    assert is_known_code(make()) == is_free


@pytest.mark.skipif(sys.platform != "linux", reason="XLA calls Python only on Linux")
@pytest.mark.parametrize("declared", [True, False])
def test_an_environment_can_say_whether_xlas_threads_may_step_it(declared):
    names = []

    class Declaring(toys.GymCounter):
        steps_on_any_thread = declared

        def step(self, action):
            names.append(threading.current_thread().name)
            return super().step(action)

    env, no = HostBatch([GymWrapper(Declaring())]), tf.zeros([1], tf.bool)
    env.reset(0)
    program = compiled(env.packed_step_from_xla())
    env.drive(lambda: program(tf.constant(True), Command(tf.ones([1, 1]), no, no)))
    env.close()
    assert (names[-1] == threading.current_thread().name) != declared


class Tied(toys.GymCounter):
    """Like a renderer or a database, it works only on the thread that made it. It calls Keras."""

    def __init__(self):
        super().__init__(length=3)
        self.thread, self.double = threading.get_ident(), tf.function(lambda x: 2 * x)

    def reset(self, **options):
        assert threading.get_ident() == self.thread
        return super().reset(**options)

    def step(self, action):
        assert threading.get_ident() == self.thread
        observation, reward, *rest = super().step(action)
        return observation, float(self.double(tf.constant(reward))), *rest

    def close(self):
        assert threading.get_ident() == self.thread


@pytest.mark.parametrize("overlap", [False, True])
def test_all_happens_on_the_callers_thread_and_a_step_may_call_tensorflow(overlap):
    with closing(toys.build(toys.scripted_levels([]), Tied, eager=False, overlap=overlap)) as graph:
        graph.train_and_act(7)
        assert toys.stored(graph).reward.numpy().tolist() == [2, 4, 6, 2, 4, 6, 2]
        assert graph.evaluate(EnvironmentEpisodes(2))["return_mean"] == 12


def test_a_signal_waits_for_the_end_of_the_program():
    thread, steps = CallerThread(), []

    def step(number):
        if number == 1:
            signal.raise_signal(signal.SIGINT)
        steps.append(number)

    with pytest.raises(KeyboardInterrupt):
        thread.drive(lambda: [thread.call(step, number) for number in range(4)])
    assert steps == [0, 1, 2, 3]


_FROM_PIXELS = """
import gymnasium
from tests import toys
from tf_hrl.agents import RandomAgent
from tf_hrl.graph import AgentParameters, EnvironmentEpisodes

frames = []

def make():
    env = gymnasium.make("Hopper-v5", render_mode="rgb_array", width=16, height=16)
    env = gymnasium.wrappers.AddRenderObservation(env)
    return gymnasium.wrappers.TransformObservation(env, lambda x: frames.append(x) or x, None)

graph = toys.build([AgentParameters(RandomAgent)], make, eager=False, num_envs=2, max_frames=3)
graph.train_and_act(8)
graph.play(EnvironmentEpisodes(1), env_params=graph.env_params)  # which closes its copy
graph.train_and_act(8)
graph.close()
print(len(frames), sum(frame.std() < 5 for frame in frames))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="OSMesa renders without a display on Linux")
def test_mujoco_from_pixels_gives_no_blank_frame():
    env, root = os.environ | {"MUJOCO_GL": "osmesa"}, Path(__file__).parents[2]
    run = [sys.executable, "-c", _FROM_PIXELS]
    done = subprocess.run(run, env=env, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    frames, blank = map(int, done.stdout.split())
    assert (frames > 20, blank) == (True, 0)
