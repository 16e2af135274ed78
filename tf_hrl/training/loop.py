"""The compiled loop that training and evaluation run in."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import NonFiniteError, UsageError
from tf_hrl.core.process import usable_cores
from tf_hrl.core.tensors import Nest, Observation, as_count, compiled, flatten_rows
from tf_hrl.core.variables import counter
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep, StepIf
from tf_hrl.xla import cache

SECONDS_PER_CALL = 0.5
_MAX_GROWTH = 4


class Loop:
    """Alternates the environment's step and `react`, which gives the next command and a go-ahead.

    `afterwards` follows each `react`, if its argument is true, and the next step does not depend on
    it. So the two may overlap, as `EnvironmentParameters.overlap` says.

    `xla` says that XLA can compile both. The whole loop is then one program, on a tensor task and
    wherever XLA can call the environment. Any other is a graph loop, or Python's if a step needs
    the caller's thread. Python gets control back about twice a second; no result depends on when.

    Attributes:
        overlaps: Whether the next call will have steps and `afterwards` run at the same time.
    """

    def __init__(
        self,
        env: BatchedEnvironment,
        first_command: Callable[[], Command],
        react: Callable[..., tuple[Command, tf.Tensor]],
        *,
        eager: bool,
        xla: bool,
        afterwards: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        self._env, self._first_command = env, first_command
        self._afterwards = afterwards
        self.overlaps = bool(afterwards and env.parameters.overlap)
        step_if = env.packed_step_from_xla() if xla and not eager else None
        self._begin_if = env.head_start_from_xla() if step_if and afterwards else None
        follows_at_once = afterwards and not (step_if or self.overlaps)

        def unpack_and_react(packed: Nest, *arguments: tf.Tensor) -> tuple[Command, tf.Tensor]:
            answer = react(env.unpack(packed), *arguments)
            if afterwards and follows_at_once:
                afterwards(tf.constant(True))
            return answer

        self._steps_per_call, self._has_run = 1, False
        self._call: Callable[..., Any]
        self._traced: Any = None
        self._is_one_program = bool(step_if) or (xla and env.in_graph and not eager)
        if step_if:
            self._react = unpack_and_react
            self.program = compiled(partial(self._calling_loop, step_if))
            self._call = self._drive
            return
        self._afterwards = (
            compiled(afterwards, eager, xla) if afterwards and self.overlaps else None
        )
        if env.needs_python_loop:
            self._react = compiled(unpack_and_react, eager, xla)
            self._call = self.program = self._loop
        else:
            self._react = compiled(unpack_and_react, eager or env.in_graph or not xla)
            self._call = self.program = compiled(self._loop, eager, xla and env.in_graph)

    def run(self, max_steps: int | None, *arguments: tf.Tensor) -> tuple[int, bool]:
        """Takes some batched steps. Returns how many, and whether `react` wants to go on."""
        asked = min(self._steps_per_call, self._steps_per_call if max_steps is None else max_steps)
        start = time.perf_counter()
        with self._env.own_errors(), nullcontext() if self._has_run else cache.first_call():
            self._has_run = True
            taken, go_on = self._call(tf.constant(asked, tf.int64), *arguments)
            taken, go_on = int(taken), bool(go_on)
        if taken:
            seconds = time.perf_counter() - start
            fitting = int(taken * SECONDS_PER_CALL / seconds)
            self._steps_per_call = max(1, min(fitting, _MAX_GROWTH * max(self._steps_per_call, 8)))
            if self._begin_if and self._env.parameters.overlap is None and usable_cores() > 1:
                self.overlaps = self._env.wants_head_start(seconds, taken)
        return taken, go_on

    def trace(self, *arguments: tf.Tensor) -> Callable[[], Any] | None:
        """Traces a loop that is one XLA program, and gives what compiles it, on any thread."""
        if self._has_run or not self._is_one_program:
            return None
        is_driven = self._call == self._drive
        arguments = tf.constant(0, tf.int64), *[tf.constant(False)] * is_driven, *arguments
        with self._env.own_errors(), cache.first_call():
            self._traced = self.program.get_concrete_function(*arguments)
        return partial(self._call_traced, *arguments)

    def slow_down(self) -> None:
        """Starts again from short calls, since steps are about to take longer."""
        self._steps_per_call = 1

    def _drive(self, max_steps: tf.Tensor, *arguments: tf.Tensor) -> Any:
        """Runs the XLA program that calls Python, on whichever thread the environment chooses."""
        arguments = max_steps, tf.constant(self.overlaps), *arguments
        if self._traced is None:  # here, within the caller's scopes
            self._traced = self.program.get_concrete_function(*arguments)
        return self._env.drive(partial(self._call_traced, *arguments))

    def _call_traced(self, *arguments: tf.Tensor) -> Any:
        with tf.device(arguments[0].device):
            return self._traced(*arguments)

    def _loop(self, max_steps: tf.Tensor, *arguments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        meanwhile = partial(self._afterwards, tf.constant(True)) if self._afterwards else None

        def body(taken: tf.Tensor, _: tf.Tensor, command: Command) -> tuple[Any, ...]:
            command, go_on = self._react(self._env.packed_step(command, meanwhile), *arguments)
            return taken + 1, go_on, command

        start = (tf.constant(0, tf.int64), tf.constant(True), self._first_command())
        taken, go_on, _ = tf.while_loop(
            lambda taken, go_on, _: (taken < max_steps) & go_on, body, start, parallel_iterations=1
        )
        if meanwhile:  # what the last step earned
            meanwhile()
        return taken, go_on

    def _calling_loop(
        self, step_if: StepIf, max_steps: tf.Tensor, overlaps: tf.Tensor, *arguments: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`_loop` with the step last, so that it can end before reacting to a step that failed."""

        def body(taken: tf.Tensor, _: tf.Tensor, __: tf.Tensor, packed: Nest) -> tuple[Any, ...]:
            command, go_on = self._react(packed, *arguments)
            wanted = (taken + 1 < max_steps) & go_on
            if self._afterwards and self._begin_if:  # Each answer is used, which fixes their order.
                wanted &= self._afterwards(self._begin_if(wanted & overlaps, command))
            return taken + 1, go_on, *step_if(wanted, command)

        first = step_if(max_steps > 0, self._first_command())
        start = (tf.constant(0, tf.int64), tf.constant(True), *first)
        taken, go_on, _, _ = tf.while_loop(lambda _, __, stepped, ___: stepped, body, start)
        return taken, go_on


class FiniteGuard:
    """Notices the first NaN or infinity between the agents and the environment, or a dead end."""

    _WHAT = ("gave an observation", "gave a reward", "was given an action")

    def __init__(self, name: str, env: BatchedEnvironment) -> None:
        self._name, self._env, self._rows = name, env, env.rows
        self._fault = counter()  # 0, or the place of the fault counted from the end
        self._stuck_at: tf.Variable | None = None  # for each row, 1 + its episode's step, or 0

    def watch_preconditions(self) -> None:
        """Has it take `note_stuck`, from the start again. Not for use inside a graph."""
        self._stuck_at = counter(self._rows) if self._stuck_at is None else self._stuck_at
        self._stuck_at.assign(tf.zeros_like(self._stuck_at))

    def note_stuck(self, rows: tf.Tensor | None, episode_steps: tf.Tensor) -> None:
        """Stops the loop where a manager has nothing that it may choose."""
        if rows is not None and self._stuck_at is not None:
            first = (self._stuck_at == 0) & rows
            self._stuck_at.assign(tf.where(first, episode_steps + 1, self._stuck_at))

    def check(self, step: EnvStep, command: Command) -> tf.Tensor:
        """Whether all is finite. Infinity within an observation's bounds is a reading."""
        observed = self._env.is_faulty(step.observation) | self._env.is_faulty(
            step.next_observation
        )
        is_fine = self._note(observed, _not_finite(step.reward), _not_finite(command.action))
        return is_fine if self._stuck_at is None else is_fine & (tf.reduce_max(self._stuck_at) == 0)

    def check_start(self, observation: Observation, env_steps: int) -> None:
        """Refuses first observations that are not finite, which no step would show."""
        self._note(self._env.is_faulty(observation))
        self.raise_if_tripped(env_steps)

    def blames_environment(self) -> bool:
        """Whether the last check found fault with an observation or a reward."""
        return int(self._fault.numpy()) > self._rows

    def raise_if_tripped(self, env_steps: int) -> None:
        """Says what was not finite, if anything."""
        if code := int(self._fault.numpy()):
            what, row = divmod(len(self._WHAT) * self._rows - code, self._rows)
            fix = "Lower the learning rates" if what == 2 else "Check its dynamics and its inputs"
            raise NonFiniteError(
                f"{self._name} environment {row} {self._WHAT[what]} with NaN or infinity at step "
                f"{env_steps:,}. {fix}."
            )
        if self._stuck_at is not None and (steps := self._stuck_at.numpy()).any():
            raise UsageError(
                f"No skill may start at step {steps.max() - 1:,} of an episode of "
                f"{self._name.lower()} environment {steps.argmax()}, at step {env_steps:,} of the "
                "run. Widen a can_start, or list a skill or an action that may always start."
            )

    def _note(self, *groups: tf.Tensor) -> tf.Tensor:
        faults = tf.concat(groups, axis=0)
        codes = len(self._WHAT) * self._rows - tf.range(faults.shape[0], dtype=tf.int64)
        first = tf.reduce_max(as_count(faults) * codes)
        self._fault.assign(first)
        return first == 0


def _not_finite(x: tf.Tensor) -> tf.Tensor:
    return ~tf.reduce_all(tf.math.is_finite(flatten_rows(x)), axis=1)
