"""Calls gymnasium environments from inside a TensorFlow graph."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.tensors import Nest, Observation, flatten_rows, spec, specs_of
from tf_hrl.envs.batch import (
    BatchedEnvironment,
    Command,
    EnvStep,
    GoalTerms,
    StepIf,
    StepStalledError,
)
from tf_hrl.envs.host import notes
from tf_hrl.envs.host.bundle import ArrayBundle
from tf_hrl.envs.host.episodes import EpisodeRunner
from tf_hrl.envs.host.goal_terms import GoalTracker
from tf_hrl.envs.host.simulators import Reading, Simulators, WrapperGroup
from tf_hrl.envs.host.thread import StepThread
from tf_hrl.envs.info import describe_missing
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.wrappers import GymWrapper
from tf_hrl.xla.callbacks import XlaCallback, call_python

_BASIC_RESULTS = 4  # reward, terminated, truncated, success


class HostBatch(BatchedEnvironment):
    """Gymnasium environments behind the batched interface.

    What can be found out only by running the environment, it takes from `like` if that is given.
    """

    in_graph = False
    _bundle: ArrayBundle
    _callbacks: list[XlaCallback]  # the step's, and then those of `compute_reward`
    _goals: GoalTracker | None

    def __init__(
        self,
        wrappers: Sequence[GymWrapper] | Simulators,
        max_frames: int | None = None,
        parameters: EnvironmentParameters | None = None,
        like: BatchedEnvironment | None = None,
    ) -> None:
        group = WrapperGroup(wrappers) if isinstance(wrappers, Sequence) else wrappers
        self.simulators, about = group, group.description
        self._is_remote = not isinstance(group, WrapperGroup)
        model = group.members[0] if isinstance(group, WrapperGroup) else about
        super().__init__(model, group.rows, max_frames or about.max_frames, parameters)
        self.step_limit, self.python_hooks = max_frames or about.step_limit, about.python_hooks
        self.stacked_frames = about.stacked_frames
        if about.clipped_actions is not None and self.parameters.reading_version > 1:
            self.action_space = about.clipped_actions
        self.notes, self.export_notes = notes.for_training(about), notes.for_export(about)
        if self.parameters.seed_once:
            self.why_episodes_restart = "With seed_once, a simulator's state cannot be rebuilt."
        # An environment of known code runs on any thread, and never calls TensorFlow.
        is_known = about.is_free_of_threads
        takes_any_thread = self.declared("steps_on_any_thread", is_known)
        self._xla_may_step = self._is_remote or takes_any_thread
        self._graph_may_step = self._is_remote or (takes_any_thread and is_known)
        self._thread, self._is_borrowed = StepThread(), False
        self._error: Exception | None = None
        self._guarded(self._agree_on_reading, like)
        self._begin_rows()

    def declared(self, name: str, default: Any = None) -> Any:
        return self.simulators.declared(name, default)

    def reset(self, seed: int) -> Observation:
        self._guarded(self._episodes.reset, seed)
        return self._current_observation()

    def restart(self) -> Observation:
        self._guarded(self._episodes.restart)
        return self._current_observation()

    def borrow(self, evaluation: bool = False) -> "HostBatch":
        borrowed = copy.copy(self)
        borrowed.rows, borrowed.size_in_bytes, borrowed._is_borrowed = 1, 0, True
        borrowed.notes = self._notes_on_borrowing(evaluation)
        borrowed._begin_rows()
        return borrowed

    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        return self.unpack(self.packed_step(command, meanwhile))

    def packed_step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> Nest:
        specs, is_eager = self._bundle.piece_specs, tf.executing_eagerly()
        finish = self._thread.result if is_eager else self._finish_in_graph
        if meanwhile is None:

            def hand_over(*arrays: np.ndarray) -> list[np.ndarray]:
                self._thread.start(self._step, *arrays)
                return finish()

            step = self._step if self._graph_may_step else hand_over
            return self._call_host(step, command, specs, self.rows)
        with tf.control_dependencies([tf.numpy_function(self._submit, command, tf.bool)]):
            finished = meanwhile()
        with tf.control_dependencies([finished]):
            return self._call_host(finish, [], specs, self.rows)

    def can_be_called_from_xla(self) -> bool:
        return XlaCallback.is_available()

    def packed_step_from_xla(self) -> StepIf | None:
        if not self.can_be_called_from_xla():
            return None
        flag = spec(dtype=tf.bool)
        inputs = Command(self.action_spec, flag, flag)
        callback = self._from_xla(self._step, inputs, self._bundle.piece_specs, self.rows)
        return lambda wanted, command: callback.call_if(wanted, *command)

    def unpack(self, packed: Nest) -> EnvStep:
        reached, results, following = self._bundle.unpack(packed)
        keys, terms = self.parameters.log_info, tuple[Any, ...]()
        reward, terminated, truncated, success, *more = tf.unstack(
            results[:, : self._single_results], axis=1
        )
        if self._goals:
            terms = GoalTerms(more[-2], more[-1] > 0, results[:, self._single_results :])
        logged = dict(zip(keys, more, strict=False))
        ends = terminated > 0, truncated > 0
        return EnvStep(reached, reward, *ends, success, {}, following, terms, logged)

    def track_goal_terms(self) -> GoalTerms:
        if self._goals is None:
            self._goals = self._guarded(GoalTracker, self.simulators)
            self.notes += self._goals.contract.notes
            self._episodes.more_results = self._goals.terms
            self._lay_out_results()
        return GoalTerms(spec(), spec(dtype=tf.bool), spec(self._goals.info_width))

    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor, info: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        if self._goals:
            can_end = self._goals.contract.can_terminate
        else:
            can_end = self._guarded(self.simulators.can_terminate)
        specs = [spec(), spec(dtype=tf.bool)] if can_end else [spec()]
        inputs = [flatten_rows(achieved), flatten_rows(desired), *([] if info is None else [info])]
        if self._callbacks and not tf.executing_eagerly():
            callback = self._from_xla(self._score, specs_of(inputs), specs, achieved.shape[0])
            returned, answers = callback.call_if(tf.constant(True), *inputs)
            answers = [tf.where(returned, x, tf.zeros_like(x)) for x in answers]
        else:
            answers = self._call_host(self._score, inputs, specs, achieved.shape[0])
        return answers[0], answers[1] if can_end else None

    def reset_seed(self, row: int, episode: int) -> int | None:
        return None if self.parameters.seed_once else self._episodes.seed_of(row, episode)

    def get_record(self) -> dict[str, np.ndarray]:
        return self._episodes.get_record() | (self._goals.get_record() if self._goals else {})

    def replay(self, record: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Observation] | None:
        if self._goals:
            self._goals.restore(record)
        restarted = self._guarded(self._episodes.replay, record)
        return (restarted, self._current_observation()) if restarted.any() else None

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        self._error, self._steps_finished = None, 0
        try:
            yield
        except Exception:
            if self._error is None:
                raise
            # When eager, TensorFlow has wiped the cause on the way here.
            raise self._error from self._error.__cause__ or self._error.__context__
        errors = [callback.take_error() for callback in self._callbacks]
        for error in filter(None, errors):
            raise error

    def close(self) -> None:
        if not self._is_borrowed:
            self._thread.close()
            self.simulators.close()

    def _agree_on_reading(self, like: BatchedEnvironment | None) -> None:
        group, parameters = self.simulators, self.parameters
        group.read_as(Reading(seed_once=parameters.seed_once))
        if parameters.reading_version > 1:
            source, on_masks = (like.mask_source, []) if like else group.find_mask()
            self._use_mask(source)
            self.notes += on_masks
        group.read_as(Reading(self.mask_source, parameters.log_info, parameters.seed_once))
        if parameters.log_info and like is None:
            known = group.find_loggable_keys()
            self.notes += [
                describe_missing(key, known, "a first step's info")
                + " It is logged only from steps that have it."
                for key in parameters.log_info
                if key not in known
            ]

    def _begin_rows(self) -> None:
        """Sets up all that a borrowed batch does not share."""
        self._episodes = EpisodeRunner(
            self.simulators, self.step_limit, self.rows, self._mask, self.parameters.seed_once
        )
        self._goals, self._callbacks = None, []
        self._steps_finished = 0
        self._lay_out_results()

    def _lay_out_results(self) -> None:
        width = _BASIC_RESULTS + len(self.parameters.log_info) + (2 if self._goals else 0)
        self._single_results = width
        results = spec(width + (self._goals.info_width if self._goals else 0))
        self._bundle = ArrayBundle((self.observation_spec, results, self.observation_spec))

    def _current_observation(self) -> Observation:
        return {name: tf.constant(x) for name, x in self._episodes.observation.items()}

    def _step(self, *command: np.ndarray) -> list[np.ndarray]:
        return self._bundle.pack(self._episodes.step(*command))

    def _submit(self, *command: np.ndarray) -> bool:
        self._thread.start(self._step, *map(np.array, command))
        return True

    def _finish_in_graph(self) -> list[np.ndarray]:
        if not self._thread.finishes_alone():
            raise StepStalledError(self._steps_finished, self._finish_stalled_step)
        self._steps_finished += 1
        return self._thread.result()

    def _finish_stalled_step(self) -> Nest:
        return [tf.constant(x) for x in self._guarded(self._thread.result)]

    def _score(self, achieved: np.ndarray, desired: np.ndarray, info: Any = None) -> list:
        # With `overlap` a step is under way. It must not share a process, or see frozen attributes.
        if self._is_remote or (self._goals and self._goals.contract.has_side_effects):
            self._thread.finishes_alone()
        with _functions_run_eagerly():
            if self._goals:
                answers = self._goals.score(achieved, desired, info)
            else:
                answers = self.simulators.score(achieved, desired, [{} for _ in achieved])
        return [x for x in answers if x is not None]

    def _from_xla(
        self, function: Callable[..., Any], inputs: Any, results: Any, rows: int
    ) -> XlaCallback:
        def call(*arrays: np.ndarray) -> Any:
            if self._error:  # The loop ends only at a step that fails.
                raise self._error
            if self._xla_may_step:
                return self._guarded(function, *arrays)
            return self._thread.call(self._guarded, function, *arrays)

        batched = ([spec(rows, *x.shape, dtype=x.dtype) for x in xs] for xs in (inputs, results))
        self._callbacks.append(XlaCallback(call, *batched))
        return self._callbacks[-1]

    def _call_host(self, function: Callable[..., Any], inputs: Any, specs: Any, rows: int) -> Any:
        if tf.executing_eagerly():
            return list(map(tf.constant, self._guarded(function, *map(np.array, inputs))))
        types = [s.dtype for s in specs]
        outputs = tf.nest.flatten(call_python(partial(self._guarded, function), inputs, types))
        for output, row_spec in zip(outputs, specs, strict=True):
            output.set_shape([rows, *row_spec.shape])
        return outputs

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (UsageError, StepStalledError) as error:
            self._error = error
            raise
        except Exception as error:
            self._error = UserEnvironmentError(f"The environment raised {error!r}.")
            raise self._error from error


@contextmanager
def _functions_run_eagerly() -> Iterator[None]:
    """A user's `tf.function` would otherwise wait for the very thread that calls it."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
