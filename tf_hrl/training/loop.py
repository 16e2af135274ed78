"""The compiled loop that training and evaluation run in."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import NonFiniteError
from tf_hrl.core.tensors import Nest, Observation, as_count, compiled, flatten_rows
from tf_hrl.core.variables import counter
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep, StepIf, StepStalledError
from tf_hrl.xla import cache

SECONDS_PER_CALL = 0.5
_MAX_GROWTH = 4


class Loop:
    """Alternates the environment's step and `react`, which gives the next command and a go-ahead.

    `xla` says that XLA can compile `react`. The whole loop is then one program, on a tensor task
    and wherever XLA can call the environment. Any other is a graph loop, until a step turns out to
    need the thread that runs it: from then on the loop is Python's. Python gets control back about
    twice a second; no result depends on when.
    """

    def __init__(
        self,
        env: BatchedEnvironment,
        first_command: Callable[[], Command],
        react: Callable[..., tuple[Command, tf.Tensor]],
        *,
        eager: bool,
        xla: bool,
        meanwhile: Callable[..., tf.Tensor] | None = None,
    ) -> None:
        self._env, self._first_command = env, first_command
        self._meanwhile = meanwhile

        def unpack_and_react(packed: Nest, *arguments: tf.Tensor) -> tuple[Command, tf.Tensor]:
            return react(env.unpack(packed), *arguments)

        self._steps_per_call, self._has_run = 1, False
        self._call: Callable[..., Any]
        if xla and not eager and meanwhile is None and (step_if := env.packed_step_from_xla()):
            self._react = unpack_and_react
            self.program = compiled(partial(self._calling_loop, step_if))
            self._call = _OnOwnThread(self.program)
        else:
            self._react = compiled(unpack_and_react, eager or env.in_graph or not xla)
            self._call = self.program = compiled(self._loop, eager, xla and env.in_graph)

    def run(self, max_steps: int | None, *arguments: tf.Tensor) -> tuple[int, bool]:
        """Takes some batched steps. Returns how many, and whether `react` wants to go on."""
        asked = min(self._steps_per_call, self._steps_per_call if max_steps is None else max_steps)
        start = time.perf_counter()
        try:
            taken, go_on = self._take(asked, arguments)
        except StepStalledError as stall:
            taken, go_on = self._go_on_in_python(stall, asked, arguments)
        if taken:
            fitting = int(taken * SECONDS_PER_CALL / (time.perf_counter() - start))
            self._steps_per_call = max(1, min(fitting, _MAX_GROWTH * max(self._steps_per_call, 8)))
        return taken, go_on

    def slow_down(self) -> None:
        """Starts again from short calls, since steps are about to take longer."""
        self._steps_per_call = 1

    def _take(self, steps: int, arguments: Sequence[tf.Tensor]) -> tuple[int, bool]:
        with self._env.own_errors(), nullcontext() if self._has_run else cache.first_call():
            self._has_run = True
            taken, go_on = self._call(tf.constant(steps, tf.int64), *arguments)
            return int(taken), bool(go_on)

    def _go_on_in_python(
        self, stall: StepStalledError, steps: int, arguments: Sequence[tf.Tensor]
    ) -> tuple[int, bool]:
        """Finishes the call that stalled. TensorFlow's threads are then free during every step."""
        self._call, self._react = self._loop, compiled(self._react, xla=False)
        with self._env.own_errors():
            _, go_on = self._react(stall.finish_step(), *arguments)
        taken = stall.completed + 1
        more, go_on = self._take(steps - taken, arguments) if go_on else (0, False)
        return taken + more, go_on

    def _loop(self, max_steps: tf.Tensor, *arguments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        meanwhile = partial(self._meanwhile, *arguments) if self._meanwhile else None

        def body(taken: tf.Tensor, _: tf.Tensor, command: Command) -> tuple[Any, ...]:
            command, go_on = self._react(self._env.packed_step(command, meanwhile), *arguments)
            return taken + 1, go_on, command

        start = (tf.constant(0, tf.int64), tf.constant(True), self._first_command())
        taken, go_on, _ = tf.while_loop(
            lambda taken, go_on, _: (taken < max_steps) & go_on, body, start, parallel_iterations=1
        )
        return taken, go_on

    def _calling_loop(
        self, step_if: StepIf, max_steps: tf.Tensor, *arguments: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`_loop` with the step last, so that it can end before reacting to a step that failed."""

        def body(taken: tf.Tensor, _: tf.Tensor, __: tf.Tensor, packed: Nest) -> tuple[Any, ...]:
            command, go_on = self._react(packed, *arguments)
            return taken + 1, go_on, *step_if((taken + 1 < max_steps) & go_on, command)

        first = step_if(max_steps > 0, self._first_command())
        start = (tf.constant(0, tf.int64), tf.constant(True), *first)
        taken, go_on, _, _ = tf.while_loop(lambda _, __, stepped, ___: stepped, body, start)
        return taken, go_on


class _OnOwnThread:
    """Calls an XLA program that calls Python.

    On the main thread, a signal could break into a step. On one of TensorFlow's, a step that calls
    a `tf.function` would wait for that thread for ever.
    """

    def __init__(self, program: Any) -> None:
        self._program, self._thread = program, ThreadPoolExecutor(1)
        self._traced: Any = None

    def __call__(self, *arguments: tf.Tensor) -> Any:
        if self._traced is None:  # here, within the caller's scopes
            self._traced = self._program.get_concrete_function(*arguments)
        call = self._thread.submit(self._on_device, arguments)
        try:
            return call.result()
        finally:
            wait([call])  # Even after Ctrl-C, its variables must not be read half written.

    def _on_device(self, arguments: Sequence[tf.Tensor]) -> Any:
        with tf.device(arguments[0].device):
            return self._traced(*arguments)


class FiniteGuard:
    """Notices the first NaN or infinity that passes between the agents and the environment."""

    _WHAT = ("gave an observation", "gave a reward", "was given an action")

    def __init__(self, name: str) -> None:
        self._name = name
        self._fault = counter()  # 0, or the place of the fault counted from the end
        self._rows = 1

    def check(self, step: EnvStep, command: Command) -> tf.Tensor:
        """Whether all is finite."""
        observed = [*step.observation.values(), *step.next_observation.values()]
        return self._note(observed, [step.reward], [command.action])

    def check_start(self, observation: Observation, env_steps: int) -> None:
        """Refuses first observations that are not finite, which no step would show."""
        self._note(list(observation.values()))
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

    def _note(self, *groups: list[tf.Tensor]) -> tf.Tensor:
        faults = tf.concat([_not_finite(group) for group in groups], axis=0)
        self._rows = groups[0][0].shape[0]
        codes = len(self._WHAT) * self._rows - tf.range(faults.shape[0], dtype=tf.int64)
        first = tf.reduce_max(as_count(faults) * codes)
        self._fault.assign(first)
        return first == 0


def _not_finite(tensors: list[tf.Tensor]) -> tf.Tensor:
    floats = [flatten_rows(x) for x in tensors if x.dtype.is_floating]
    if not floats:
        return tf.zeros(tensors[0].shape[:1], tf.bool)
    return ~tf.reduce_all(tf.math.is_finite(tf.concat(floats, axis=1)), axis=1)
