"""The predicates of `cond_fn` under tf-agents' drivers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
)
from tf_agents.trajectories import StepType, TimeStep, Trajectory, from_transition

from tf_hrl.cond_fn import env_restart
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import main_leaf, split
from tf_hrl.core.tensors import as_count, specs_of
from tf_hrl.tfagents.rows import CurrentTimeStep, UnbatchedEnvironment, row_stepper
from tf_hrl.tfagents.specs import observation_space_of

Condition = Callable[..., Any]


class ConditionedEnvironment(TFEnvironment):
    """Ends episodes and resets simulators on predicates, row by row.

    Attributes:
        environment_steps: Each row's count of real steps, as a variable.
        num_episodes: Each row's count of ended episodes, as a variable.
    """

    def __init__(
        self, env: TFEnvironment, ends_episode: Condition, resets_env: Condition, agent: Any
    ) -> None:
        super().__init__(env.time_step_spec(), env.action_spec(), env.batch_size)
        self._env = env
        self._rows = row_stepper(env)
        self._conditions = (ends_episode, resets_env)
        self._agent = agent
        self.environment_steps = _per_row(env.batch_size, tf.int64)
        self.num_episodes = _per_row(env.batch_size, tf.int64)
        self._reset_is_due = _per_row(env.batch_size, tf.bool)
        self._time_step = CurrentTimeStep(env.current_time_step())

    def render(self) -> Any:
        return self._env.render()

    def _current_time_step(self) -> TimeStep:
        return self._time_step.read()

    def _reset(self) -> TimeStep:
        return self._time_step.replace(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        before = self._time_step.read()
        # As everywhere in tf-agents, the step after LAST ignores its action and gives FIRST.
        restarts, is_real = before.is_last(), ~before.is_last()
        after = self._rows.step_rows(
            action, restarts & self._reset_is_due, restarts & ~self._reset_is_due
        )
        steps = self.environment_steps.assign_add(as_count(is_real))
        ends_episode, resets_env = (
            _ask(condition, self._agent, before, action, after.step_type, steps, self.num_episodes)
            for condition in self._conditions
        )
        resets_env = is_real & (resets_env | after.is_last())
        ends_episode = resets_env | (is_real & ends_episode)
        self._reset_is_due.assign(resets_env)
        self.num_episodes.assign_add(as_count(ends_episode))

        after = after._replace(step_type=tf.where(ends_episode, StepType.LAST, after.step_type))
        return self._time_step.replace(after, restarts)


def with_conditions(
    env: TFEnvironment | PyEnvironment,
    reset_episode_cond_fn: Condition = env_restart,
    reset_env_cond_fn: Condition = env_restart,
    agent: Any = None,
) -> TFEnvironment | PyEnvironment:
    """Wraps `env` so that predicates end its episodes and reset it, as they do in training.

    Args:
        env: A TFEnvironment, or an unbatched PyEnvironment. The result is of the same kind.
        reset_episode_cond_fn: Where it holds, the episode is truncated and the simulator goes on.
        reset_env_cond_fn: Where it holds, the episode is truncated and the simulator resets.
        agent: The predicates' first argument. `q_too_small` calls its `critic_net`.
    """
    conditions = (reset_episode_cond_fn, reset_env_cond_fn)
    if isinstance(env, TFEnvironment):
        return ConditionedEnvironment(env, *conditions, agent)
    if not isinstance(env, PyEnvironment) or env.batched:
        raise UsageError(
            f"with_conditions takes a TFEnvironment or an unbatched PyEnvironment, not {env!r}. "
            "Use to_py_environment on a gymnasium environment, and TFPyEnvironment on a batch."
        )
    batch = TFPyEnvironment(BatchedPyEnvironment([env], multithreading=False))
    return UnbatchedEnvironment(ConditionedEnvironment(batch, *conditions, agent), owner=env)


class ConditionObserver:
    """Passes on to `observer` only the steps for which a predicate holds.

    It takes trajectories or, as a transition observer, transitions. The rows of a batch are passed
    on one at a time as batches of one, so a replay buffer behind it has `batch_size=1`. A boundary
    is not a step: it holds the last observation of the step before it, and shares that one's fate.

    Args:
        observer: Any of tf-agents' observers, such as `replay_buffer.add_batch`.
        step_cond_fn: The predicate. Its counters count all earlier steps, passed on or not.
        batch_size: The environment's `batch_size`.
        agent: The predicate's first argument. `q_too_small` calls its `critic_net`.
    """

    def __init__(
        self,
        observer: Callable[[Any], Any],
        step_cond_fn: Condition,
        batch_size: int | None = 1,
        agent: Any = None,
    ) -> None:
        self._observer = observer
        self._condition = step_cond_fn
        self._agent = agent
        self._rows = 1 if batch_size is None else check_count("batch_size", batch_size)
        self._steps = _per_row(self._rows, tf.int64)
        self._episodes = _per_row(self._rows, tf.int64)
        self._passed = _per_row(self._rows, tf.bool)

    def __call__(self, item: Any) -> None:
        step = item if isinstance(item, Trajectory) else from_transition(*item)
        if np.shape(step.step_type) == ():
            if self._decide(tf.nest.map_structure(lambda x: tf.expand_dims(x, 0), step))[0]:
                self._observer(item)
            return
        rows = tf.where(self._decide(tf.nest.map_structure(tf.convert_to_tensor, step)))[:, 0]

        def pass_on(index: tf.Tensor) -> list[tf.Tensor]:
            self._observer(tf.nest.map_structure(lambda x: _take_row(x, rows[index]), item))
            return [index + 1]

        tf.while_loop(lambda index: index < tf.size(rows), pass_on, [0], parallel_iterations=1)

    def _decide(self, step: Trajectory) -> tf.Tensor:
        if step.step_type.shape[0] not in (None, self._rows):
            raise UsageError(
                f"ConditionObserver has batch_size={self._rows}, but got a batch of "
                f"{step.step_type.shape[0]}. Give it the environment's batch_size."
            )
        counters = (self._steps, self._episodes)
        holds = _ask(
            self._condition, self._agent, step, step.action, step.next_step_type, *counters
        )
        self._steps.assign_add(as_count(~step.is_boundary()))
        self._episodes.assign_add(as_count(step.is_last()))
        return self._passed.assign(tf.where(step.is_boundary(), self._passed, holds))


def _ask(
    condition: Condition,
    agent: Any,
    before: TimeStep | Trajectory,
    action: Any,
    step_type: tf.Tensor,
    steps: tf.Variable,
    episodes: tf.Variable,
) -> tf.Tensor:
    """One answer for each row. The arguments are those that training gives."""
    arguments = (_state_of(before.observation), action, tf.equal(step_type, StepType.LAST))
    answer = condition(agent, *arguments, tf.identity(steps), tf.identity(episodes))
    return tf.broadcast_to(tf.reshape(answer, [-1]), steps.shape)


def _state_of(observation: Any) -> tf.Tensor:
    space = observation_space_of(specs_of(observation))
    return split(space, observation)[main_leaf(space)]


def _take_row(batch: Any, row: tf.Tensor) -> Any:
    return batch[int(row)][None] if isinstance(batch, np.ndarray) else tf.gather(batch, row[None])


def _per_row(rows: int, dtype: tf.DType) -> tf.Variable:
    return tf.Variable(tf.zeros(rows, dtype), trainable=False)
