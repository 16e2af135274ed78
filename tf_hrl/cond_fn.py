"""HIRO's conditions, which decide when to store a step, end an episode and reset a simulator.

Each takes the same six arguments, for one environment or for a batch of B, and compiles with XLA:

    agent               the bottom agent
    state               the observation before the step, [D] or [B, D]
    action              the action taken, [A] or [B, A]
    transition_type     whether the environment is restarting: bool, or a tf-agents step type
    environment_steps   the steps counted so far, int64
    num_episodes        the episodes ended so far, int64

The last three are scalars or [B]. The answer is a bool tensor: a scalar, or [B] for a batch.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError

__all__ = [
    "env_restart",
    "env_transition",
    "every_n_episodes",
    "every_n_steps",
    "failed_reset_after_n_episodes",
    "false_fn",
    "q_too_small",
    "true_fn",
]

_LAST = 2  # tf-agents' StepType.LAST


def env_transition(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
) -> tf.Tensor:
    """True unless the environment is restarting."""
    return ~env_restart(agent, state, action, transition_type, environment_steps, num_episodes)


def env_restart(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
) -> tf.Tensor:
    """True when the environment is restarting."""
    kind = tf.convert_to_tensor(transition_type)
    restarting = kind if kind.dtype == tf.bool else tf.equal(kind, _LAST)
    return _per_environment(restarting, state, transition_type, environment_steps, num_episodes)


def every_n_steps(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
    n: int = 150,
) -> tf.Tensor:
    """True when the step count is a multiple of `n`, zero included."""
    due = _is_multiple(environment_steps, "every_n_steps.n", n)
    return _per_environment(due, state, transition_type, environment_steps, num_episodes)


def every_n_episodes(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
    n: int = 2,
    steps_per_episode: int | None = None,
    fall_index: int | None = 2,
    upright_range: Sequence[float] = (0.2, 1.0),
) -> tf.Tensor:
    """True at the end of every `n`-th episode, and of any episode in which the robot lies fallen.

    An episode ends at each multiple of `steps_per_episode`. The robot has fallen when
    `state[fall_index]` is outside `upright_range`. The defaults are the Ant's torso height;
    `fall_index=None` turns the test off.
    """
    at_end = _is_multiple(
        environment_steps, "every_n_episodes.steps_per_episode", steps_per_episode
    )
    due = _is_multiple(tf.cast(num_episodes, tf.int64) + 1, "every_n_episodes.n", n)
    if fall_index is not None:
        due |= _has_fallen(_as_vectors(state, environment_steps), fall_index, upright_range)
    return _per_environment(at_end & due, state, transition_type, environment_steps, num_episodes)


def failed_reset_after_n_episodes(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
    steps_per_episode: int | None = None,
    reset_state: Any = None,
    max_dist: float = 1.0,
    epsilon: float = 1e-10,
) -> tf.Tensor:
    """True at the end of an episode that leaves `state` over `max_dist` from `reset_state`."""
    name = "failed_reset_after_n_episodes"
    at_end = _is_multiple(environment_steps, f"{name}.steps_per_episode", steps_per_episode)
    if reset_state is None:
        raise UsageError(f"{name}.reset_state is not set. Give the state to return to.")
    vectors, home = _as_vectors(state, environment_steps), tf.cast(reset_state, tf.float32)
    if home.shape.rank and not home.shape[-1:].is_compatible_with(vectors.shape[-1:]):
        raise UsageError(
            f"{name}.reset_state has {home.shape[-1]} entries, but the state has "
            f"{vectors.shape[-1]}. Give one for each."
        )
    squared = tf.reduce_sum(tf.square(vectors - home), axis=-1)
    distance = tf.sqrt(squared + check_range(f"{name}.epsilon", epsilon))
    failed = at_end & (distance > check_range(f"{name}.max_dist", max_dist))
    return _per_environment(failed, state, transition_type, environment_steps, num_episodes)


def q_too_small(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
    q_min: float = 0.5,
) -> tf.Tensor:
    """True when `agent.critic_net(states, actions)` is below `q_min`.

    The state's last element, which in HIRO's tasks is the time, is zeroed first. The critic takes
    batches and returns [B] or [B, 1]. For a single state the answer is shaped like the critic's
    only row: a scalar or [1].
    """
    if not hasattr(agent, "critic_net"):
        raise UsageError(
            f"q_too_small needs an agent with critic_net(states, actions), and "
            f"{type(agent).__name__} has none. Use another condition, or an agent with a critic."
        )
    q_min = check_range("q_too_small.q_min", q_min, -np.inf)
    if _is_batch_of_indices(state, environment_steps):
        raise UsageError(
            "q_too_small zeroes the state's last element, so the state must be a vector, not a "
            "Discrete index. Use another condition."
        )
    states, actions = tf.cast(state, tf.float32), tf.convert_to_tensor(action)
    if actions.dtype.is_floating:
        actions = tf.cast(actions, tf.float32)
    states = tf.concat([states[..., :-1], tf.zeros_like(states[..., -1:])], axis=-1)
    if states.shape.rank == 1:
        q = agent.critic_net(states[None], actions[None])[0]
    else:
        q = tf.reshape(agent.critic_net(states, actions), [-1])
    return _per_environment(q < q_min, state, transition_type, environment_steps, num_episodes)


def true_fn(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
) -> tf.Tensor:
    """Always true."""
    return _per_environment(True, state, transition_type, environment_steps, num_episodes)


def false_fn(
    agent: Any,
    state: Any,
    action: Any,
    transition_type: Any,
    environment_steps: Any,
    num_episodes: Any,
) -> tf.Tensor:
    """Never true."""
    return _per_environment(False, state, transition_type, environment_steps, num_episodes)


def _per_environment(answer: Any, state: Any, *scalars: Any) -> tf.Tensor:
    """Repeats `answer` for each environment, if any argument shows that there is a batch."""
    answer = tf.convert_to_tensor(answer)
    for argument, single_rank in (*((scalar, 0) for scalar in scalars), (state, 1)):
        if len(np.shape(argument)) > single_rank:
            return tf.broadcast_to(answer, tf.shape(argument)[:1])
    return answer


def _is_multiple(counter: Any, name: str, period: int | None) -> tf.Tensor:
    if period is None:
        raise UsageError(f"{name} is not set. Give it a whole number, such as 500.")
    return tf.equal(tf.cast(counter, tf.int64) % check_count(name, period), 0)


def _as_vectors(state: Any, environment_steps: Any) -> tf.Tensor:
    """The state as float32 [D] or [B, D], also from a batch of images or of discrete states."""
    vectors = tf.cast(state, tf.float32)
    if vectors.shape.rank > 2 or _is_batch_of_indices(state, environment_steps):
        return tf.reshape(vectors, [-1, vectors.shape[1:].num_elements()])
    return vectors


def _is_batch_of_indices(state: Any, environment_steps: Any) -> bool:
    state, is_batch = tf.convert_to_tensor(state), len(np.shape(environment_steps)) == 1
    return is_batch and state.dtype.is_integer and state.shape.rank == 1


def _has_fallen(vectors: tf.Tensor, index: int, upright_range: Sequence[float]) -> tf.Tensor:
    size = vectors.shape[-1] if vectors.shape.rank else 0
    if not isinstance(index, Integral) or (size is not None and not -size <= index < size):
        raise UsageError(
            f"every_n_episodes.fall_index is {index!r}, but the state has {size} entries. Give "
            "the index of the robot's height, or None to turn the fall test off."
        )
    name = "every_n_episodes.upright_range"
    if np.shape(upright_range) != (2,):
        raise UsageError(f"{name} must be a pair (low, high), not {upright_range!r}.")
    low = check_range(f"The low end of {name}", upright_range[0], -np.inf)
    high = check_range(f"The high end of {name}", upright_range[1], low)
    height = vectors[..., index]
    return (height < low) | (height > high)
