from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.drivers.tf_driver import TFDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, validate_py_environment
from tf_agents.environments.tf_wrappers import TFEnvironmentBaseWrapper
from tf_agents.policies import TFPolicy
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.trajectories import PolicyStep

from tests.tfagents.tasks import HEIGHT, GymWalk, TensorWalk
from tf_hrl import cond_fn
from tf_hrl.core.errors import UsageError
from tf_hrl.tfagents import ConditionObserver, to_py_environment, to_tf_environment, with_conditions

# Q is 2 - position, so it is too small from position 2 on.
CRITIC = SimpleNamespace(critic_net=lambda states, actions: 2.0 - states[:, 0])
FAR_FROM_HOME = partial(
    cond_fn.failed_reset_after_n_episodes,
    steps_per_episode=2,
    reset_state=[0, 0, HEIGHT, 0],
    max_dist=2.1,
)


class Pace(TFPolicy):
    """Row 0 walks 1 a step, and row 1 walks 2."""

    def __init__(self, env):
        super().__init__(env.time_step_spec(), env.action_spec())

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(time_step.observation[:, 1:2] + 1)


def tensor_rows():
    return to_tf_environment(TensorWalk, batch_size=2)


def python_rows():
    rows = [to_py_environment(GymWalk(label)) for label in range(2)]
    return TFPyEnvironment(BatchedPyEnvironment(rows, multithreading=False))


def drive(env, steps, observe=lambda add_batch: add_batch, buffer_rows=None):
    """What a replay buffer holds after `steps` batched steps inside tf.function."""
    policy = Pace(env)
    buffer = TFUniformReplayBuffer(policy.trajectory_spec, buffer_rows or env.batch_size, 50)
    driver = DynamicStepDriver(env, policy, [observe(buffer.add_batch)], num_steps=1000)
    tf.function(driver.run, autograph=False)(maximum_iterations=steps)
    return buffer.gather_all()


def positions(stored):
    """Each row's positions as text, with a bar after the end of an episode."""
    rows = zip(stored.observation.numpy()[..., 0], stored.is_boundary().numpy(), strict=True)
    return [
        "".join(f"{x:.0f}{'|' * int(end)}" for x, end in zip(*row, strict=True)) for row in rows
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (cond_fn.env_restart, ["012345|01", "0246|0246|"]),
        (cond_fn.env_transition, ["01|01|01|01|", "02|02|02|02|"]),
        (partial(cond_fn.every_n_steps, n=4), ["01234|012", "0246|02|02"]),
        (partial(cond_fn.every_n_episodes, n=2, steps_per_episode=2), ["012345|01|", "0246|02|02"]),
        (FAR_FROM_HOME, ["01234|012", "024|024|02"]),
        (cond_fn.q_too_small, ["0123|0123|", "024|024|02"]),
    ],
)
def test_each_predicate_resets_its_own_rows(condition, expected):
    env = with_conditions(tensor_rows(), reset_env_cond_fn=condition, agent=CRITIC)
    assert positions(drive(env, 8)) == expected


@pytest.mark.parametrize("make", [tensor_rows, python_rows])
def test_an_episode_reset_truncates_and_leaves_the_simulator_alone(make):
    env = with_conditions(make(), reset_episode_cond_fn=partial(cond_fn.every_n_steps, n=2))
    stored = drive(env, 9)
    assert positions(stored) == ["012|234|45|0", "024|46|02|24"]
    assert stored.observation[0, :, 3].numpy().tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 0]
    assert stored.discount[0].numpy().tolist() == [1, 1, 1, 1, 1, 1, 0, 1, 1]
    assert stored.reward[0].numpy().tolist() == [1, 2, 0, 3, 4, 0, 5, 0, 1]
    assert env.environment_steps.numpy().tolist() == [6, 6]
    assert env.num_episodes.numpy().tolist() == [4, 4]


def test_any_environment_of_one_row_can_be_wrapped_but_not_any_batch():
    conditions = [partial(cond_fn.every_n_steps, n=n) for n in (2, 4)]
    env = with_conditions(TFEnvironmentBaseWrapper(to_tf_environment(TensorWalk)), *conditions)
    assert positions(drive(env, 8)) == ["012|234|01"]
    with pytest.raises(UsageError, match="cannot be reset one by one"):
        with_conditions(TFEnvironmentBaseWrapper(tensor_rows()))
    with pytest.raises(UsageError, match="Use to_py_environment"):
        with_conditions(GymWalk())


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (cond_fn.true_fn, ["012345|0", "0246|024"]),
        (cond_fn.false_fn, ["", ""]),
        (cond_fn.env_transition, ["01230", "0202"]),
        (cond_fn.env_restart, ["45|", "46|4"]),
        (partial(cond_fn.every_n_steps, n=2), ["0245|", "046|2"]),
        (partial(cond_fn.every_n_episodes, n=2, steps_per_episode=1), ["0", "024"]),
        (FAR_FROM_HOME, ["45|", "46|2"]),
        (cond_fn.q_too_small, ["2345|", "246|24"]),
    ],
)
def test_each_predicate_picks_the_steps_to_observe(condition, expected):
    observe = partial(ConditionObserver, step_cond_fn=condition, batch_size=2, agent=CRITIC)
    stored = drive(tensor_rows(), 7, observe, buffer_rows=1)
    for label in range(2):
        is_own = stored.observation[0, :, 1] == label
        own = tf.nest.map_structure(lambda x, mask=is_own: tf.boolean_mask(x, mask, 1), stored)
        assert positions(own) == [expected[label]]


def test_transitions_are_filtered_under_tf_driver():
    env, total = tensor_rows(), tf.Variable(0.0)
    observer = ConditionObserver(
        lambda transition: total.assign_add(transition[2].reward[0]), cond_fn.env_restart, 2
    )
    TFDriver(env, Pace(env), [], [observer], max_steps=9, disable_tf_function=True).run(env.reset())
    assert total.numpy() == 5 + 6


def test_a_py_environment_stays_one_and_works_under_py_driver():
    env = with_conditions(to_py_environment(GymWalk()), partial(cond_fn.every_n_steps, n=2))
    seen = []
    observer = ConditionObserver(seen.append, cond_fn.env_restart, env.batch_size)
    PyDriver(env, PyTFEagerPolicy(Pace(env)), [observer], max_episodes=3).run(env.reset())
    assert [step.observation[0] for step in seen] == [1, 2, 3, 4, 4, 5]
    assert env.get_info() == {}
    validate_py_environment(env, episodes=2)


def test_wrapped_py_environments_can_be_batched_and_driven_in_a_graph():
    every_other_step = partial(cond_fn.every_n_steps, n=2)
    rows = [with_conditions(to_py_environment(GymWalk(i)), every_other_step) for i in range(2)]
    env = TFPyEnvironment(BatchedPyEnvironment(rows, multithreading=False))
    assert positions(drive(env, 9)) == ["012|234|45|0", "024|46|02|24"]


def test_a_numpy_batch_is_passed_on_as_numpy():
    env, seen = python_rows().pyenv, []
    policy = PyTFEagerPolicy(Pace(env), batch_time_steps=False)
    observer = ConditionObserver(seen.append, cond_fn.env_restart, 2)
    PyDriver(env, policy, [observer], max_steps=6).run(env.reset())
    (step,) = seen
    assert isinstance(step.observation, np.ndarray)
    assert step.observation.tolist() == [[4, 1, HEIGHT, 0]]


def test_the_observer_needs_the_batch_size():
    with pytest.raises(UsageError, match="batch_size=1, but got a batch of 2"):
        drive(tensor_rows(), 1, partial(ConditionObserver, step_cond_fn=cond_fn.true_fn))
