"""Which thread steps a gymnasium environment."""

import sys
import threading

import gymnasium
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.core.tensors import compiled
from tf_hrl.envs.batch import Command
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.host.simulators import is_free_of_threads
from tf_hrl.envs.wrappers import GymWrapper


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
    assert is_free_of_threads(make()) == is_free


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
    compiled(env.packed_step_from_xla())(tf.constant(True), Command(tf.ones([1, 1]), no, no))
    env.close()
    assert [name.startswith("ThreadPoolExecutor") for name in names] == [not declared]
