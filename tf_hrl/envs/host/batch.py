"""Calls gymnasium environments from inside a TensorFlow graph."""

import copy
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import numpy as np
import tensorflow as tf
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import entry_name, leaves
from tf_hrl.core.tensors import Nest, Observation, flatten_rows, spec, specs_of
from tf_hrl.envs.batch import (
    BatchedEnvironment,
    Command,
    EnvStep,
    GoalTerms,
    HeadStartIf,
    StepIf,
    given_origins,
)
from tf_hrl.envs.events import HAPPENED, named_events
from tf_hrl.envs.goals import GoalLayout
from tf_hrl.envs.host import trials
from tf_hrl.envs.host.bundle import ArrayBundle
from tf_hrl.envs.host.caller import CallerThread
from tf_hrl.envs.host.companions import Companions
from tf_hrl.envs.host.episodes import EpisodeRunner
from tf_hrl.envs.host.goal_terms import GoalTracker, can_terminate
from tf_hrl.envs.host.head_start import HeadStart
from tf_hrl.envs.host.processes import ProcessGroup
from tf_hrl.envs.host.simulators import Reading, Simulators, WrapperGroup
from tf_hrl.envs.host.vector import VectorGroup, VectorRunner
from tf_hrl.envs.normalizers import RawObservations
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.wrappers import GymWrapper
from tf_hrl.filters.entries import has_size_of_picture, may_be_grid
from tf_hrl.xla.callbacks import XlaCallback, call_python

_LOG = logging.getLogger(__name__)
_BASIC_RESULTS = 4  # reward, terminated, truncated, success
_EXPORT_NOTES = (
    (
        RawObservations,
        "The policy does the work of NormalizeObservation itself, so give it observations without "
        "that wrapper. tf_hrl.envs.without_normalizers(env) switches it off.",
    ),
    (
        NormalizeObservation,
        "This run began in an older format, behind NormalizeObservation, whose statistics were "
        "not stored. A new run would export them.",
    ),
)


class HostBatch(BatchedEnvironment):
    """Gymnasium environments behind the batched interface.

    What can be found out only by running the environment, it takes from `like` if that is given.
    """

    in_graph = False
    _bundle: ArrayBundle
    _callbacks: list[XlaCallback]  # the step's, and then those of `compute_reward`
    _companions: Companions
    _goals: GoalTracker | None
    _head_start: HeadStart

    def __init__(
        self,
        wrappers: Sequence[GymWrapper] | Simulators,
        max_frames: int | None = None,
        parameters: EnvironmentParameters | None = None,
        like: BatchedEnvironment | None = None,
    ) -> None:
        group = WrapperGroup(wrappers) if isinstance(wrappers, Sequence) else wrappers
        self.simulators, about = group, group.description
        self._error: Exception | None = None
        parameters = parameters or EnvironmentParameters()
        reading = self._guarded(self._agree_on_reading, parameters, like)
        model = group.members[0] if isinstance(group, WrapperGroup) else about
        space, limit = reading.space_of(about.observation_space), max_frames or about.max_frames
        super().__init__(model, group.rows, limit, parameters, space, reading.origins)
        self._use_mask(reading.mask_source)
        self.step_limit, self.python_hooks = max_frames or about.step_limit, about.python_hooks
        self.stacked_frames = about.stacked_frames
        if about.clipped_actions is not None and parameters.reading_version > 1:
            self.action_space = about.clipped_actions
        self.wants_normalization = RawObservations in about.wrappers
        self.export_notes = [note for kind, note in _EXPORT_NOTES if kind in about.wrappers]
        self._thread, self._has_traced_learning = CallerThread(), False
        self._begin_rows()
        is_remote, runs_more = not isinstance(group, WrapperGroup), self._companions.runs_users_code
        self._is_remote, self._is_split = is_remote, False
        self._takes_any_thread = not runs_more and (
            is_remote or self.declared("steps_on_any_thread", about.is_known_code)
        )
        # Only known code is sure never to call TensorFlow, which would wait for the graph's thread.
        self.needs_python_loop = not (self._takes_any_thread and (is_remote or about.is_known_code))
        # With `overlap` learning scores goals during a step, and a process takes one request.
        self._turn = threading.Lock() if is_remote else nullcontext()
        self._lender: HostBatch | None = None
        # The copies' own states: at the first `reset`, to which each returns, and before a loan.
        self._first_states: list[tuple[str, str]] = []
        self._lent_states: list[tuple[str, str]] = []

    def declared(self, name: str, default: Any = None) -> Any:
        return self.simulators.declared(name, default)

    def reset(self, seed: int) -> Observation:
        if self.simulators.description.has_own_state:
            if self._lender is not None and not self._lender._lent_states:
                self._lender._lent_states = self._guarded(self._episodes.own_states)
            self._first_states = self._first_states or self._guarded(self._episodes.own_states)
            self._guarded(self._episodes.set_own_states, self._first_states)
        self._guarded(self._episodes.reset, seed)
        return self._begun(np.ones(self.rows, bool))

    def restart(self) -> Observation:
        self._guarded(self._episodes.set_own_states, self._lent_states)
        self._lent_states = []
        self._head_start.forget()
        self._guarded(self._episodes.restart)
        return self._begun(np.ones(self.rows, bool))

    def rest_after(self, episodes: Sequence[int]) -> None:
        self._episodes.quotas = list(episodes)

    def borrow(self) -> "HostBatch":
        borrowed = copy.copy(self)
        borrowed.rows = self.rows if isinstance(self._episodes, VectorRunner) else 1
        borrowed.size_in_bytes, borrowed._lender = 0, self
        borrowed._first_states = self._first_states[:1]
        borrowed._begin_rows()
        return borrowed

    def read(self, observation: Any) -> Observation:
        """Gives the latest observation of `model` as the levels take it, in a batch of one."""
        arrays = self.simulators.on_first(WrapperGroup.read, observation)
        return {name: tf.constant(x) for name, x in arrays.items()}

    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        return self.unpack(self.packed_step(command, meanwhile))

    def packed_step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> Nest:
        specs, inputs = self._bundle.piece_specs, tf.nest.flatten(command)
        step = partial(self._call_host, self._step, inputs, specs, self.rows)
        if meanwhile is None:
            return step()
        if tf.executing_eagerly():
            return self._step_beside(step, meanwhile, command.action.device)
        with tf.control_dependencies([tf.numpy_function(self._submit, inputs, tf.bool)]):
            finished = meanwhile()
        with tf.control_dependencies([finished]):
            return self._call_host(lambda: self._submitted.result(), [], specs, self.rows)

    def drive(self, program: Callable[[], Any]) -> Any:
        return self._thread.drive(program)

    def can_be_called_from_xla(self) -> bool:
        return XlaCallback.is_available()

    def packed_step_from_xla(self) -> StepIf | None:
        if not self.can_be_called_from_xla():
            return None
        inputs = tf.nest.flatten(self.command_spec)
        callback = self._from_xla(
            self._head_start.finish, inputs, self._bundle.piece_specs, self.rows
        )
        return lambda wanted, command: callback.call_if(wanted, *tf.nest.flatten(command))

    def head_start_from_xla(self) -> HeadStartIf:
        inputs = tf.nest.flatten(self.command_spec)
        callback = self._from_xla(self._begin_step, inputs, [], self.rows, anywhere=True)

        def begin_if(wanted: tf.Tensor, command: Command) -> tf.Tensor:
            begin = partial(callback.call_if, wanted, *tf.nest.flatten(command))
            return tf.cond(wanted, lambda: begin()[0], lambda: tf.constant(True))

        return begin_if

    def wants_head_start(self, seconds: float, steps: int) -> bool:
        # Any other `compute_reward` might read what a step changes.
        is_pure = self.simulators.description.is_known_code and not self._is_remote
        is_safe = is_pure or not self._scores_from_xla
        return self._is_split or (is_safe and self._head_start.pays(seconds, steps))

    def step_with(self, group: ProcessGroup) -> None:
        """Before any use, takes the group that its own has joined."""
        self.simulators, self.size_in_bytes = group, group.size_in_bytes
        self._is_split = True
        self._begin_rows()

    def unpack(self, packed: Nest) -> EnvStep:
        if tf.executing_eagerly():  # Each of TensorFlow's eager operations costs as much as a step.
            arrays = self._bundle.unpack_arrays([np.asarray(x) for x in packed])
            return tf.nest.map_structure(tf.constant, self._as_step(arrays, np.transpose))
        return self._as_step(self._bundle.unpack(packed), partial(tf.unstack, axis=1))

    def track_goal_terms(self) -> GoalTerms:
        if self._goals is None:
            layout = GoalLayout(self.uncentred_space, self.origins)
            store_info = self.parameters.store_info
            self._goals = self._guarded(GoalTracker, self.simulators, layout, store_info)
            self._episodes.more_results = self._goals.terms
            self._lay_out_results()
        return GoalTerms(spec(), spec(dtype=tf.bool), spec(self._goals.info_width))

    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor, info: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        if self._goals:
            can_end = self._goals.contract.can_terminate
        else:
            can_end = self._guarded(self.simulators.on_first, can_terminate)
        specs = [spec(), spec(dtype=tf.bool)] if can_end else [spec()]
        inputs = [flatten_rows(achieved), flatten_rows(desired), *([] if info is None else [info])]
        if self._callbacks and not tf.executing_eagerly():
            self._scores_from_xla = True
            callback = self._from_xla(self._score, specs_of(inputs), specs, achieved.shape[0])
            returned, answers = callback.call_if(tf.constant(True), *inputs)
            answers = [tf.where(returned, answers[0], np.nan), *(x & returned for x in answers[1:])]
        else:
            answers = self._call_host(self._score, inputs, specs, achieved.shape[0])
        return answers[0], answers[1] if can_end else None

    def encode_infos(self, infos: Iterable[Mapping[str, Any]]) -> np.ndarray:
        return self._goals.encode(infos) if self._goals else super().encode_infos(infos)

    def reset_seed(self, row: int, episode: int) -> int | None:
        is_unseeded = self.parameters.seed_once or isinstance(self._episodes, VectorRunner)
        return None if is_unseeded else self._episodes.seed_of(row, episode)

    def get_record(self) -> dict[str, np.ndarray]:
        record = self._episodes.get_record() | self._companions.get_record()
        return record | (self._goals.get_record() if self._goals else {})

    def replay(self, record: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Observation] | None:
        if self._goals:
            self._goals.restore(record)
        about = self.simulators.description
        is_lost = not (about.is_known_code or (about.has_own_state and "own_states" in record))
        if is_lost and not self._episodes.observation:
            _LOG.warning(
                "The environments are new. Whatever the old ones kept from episode to episode, "
                "such as a curriculum, starts again. To have it saved, give the environment "
                "get_checkpoint() and set_checkpoint(state)."
            )
        self._lent_states = []
        self._head_start.forget()
        self._companions.restore(record, is_new=not self._episodes.observation)
        restarted = self._guarded(self._episodes.replay, record)
        return (restarted, self._begun(restarted)) if restarted.any() else None

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        self._error = None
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
        if self._lender is None:
            self.simulators.close()

    def _agree_on_reading(
        self, parameters: EnvironmentParameters, like: BatchedEnvironment | None
    ) -> Reading:
        group, about = self.simulators, self.simulators.description
        settings = (getattr(parameters, name) for name in Reading._fields[1:-2])
        reading = Reading(parameters.reading_version, *settings)
        origins = given_origins(parameters, reading.space_of(about.observation_space))
        if like is None:
            reading, notes, first = group.on_first(
                trials.find_out, reading._replace(origins=origins)
            )
            for note in notes:
                _LOG.warning(note)
            if reading.version > 2:
                _check_images(reading.space_of(about.observation_space), first)
        else:
            reading = reading._replace(origins=origins or {}, mask_source=like.mask_source)
        events = named_events(parameters.events, "EnvironmentParameters.events").values()
        if keys := [x for x in events if isinstance(x, str)]:
            for note in group.on_first(trials.check_events, keys) if like is None else ():
                _LOG.warning(note)
            reading = reading._replace(log_info=[*reading.log_info, *keys])
        group.on_all(WrapperGroup.read_as, reading)
        is_untried = like is None or like.rows == 1
        if is_untried and not (about.is_known_code or self.declared("sharing_is_safe")):
            group.on_first(trials.check_independence)
        return reading

    def _begin_rows(self) -> None:
        """Sets up all that a borrowed batch does not share."""
        group, is_vector = self.simulators, False
        if isinstance(group, VectorGroup) and self.rows > 1:
            is_vector, self.has_idle_steps = True, group.vector.mode == AutoresetMode.NEXT_STEP
            self.resets_rows = group.vector.resets_rows
        self._episodes: Any = (VectorRunner if is_vector else EpisodeRunner)(
            group, self.step_limit, self.rows, self._mask, self.parameters.seed_once
        )
        self._episodes.reward_origin = self.reward_origin
        if TimeLimit not in self.simulators.description.wrappers:
            self._episodes.asked_limit = self.parameters.max_frames or 0
        self._goals, self._callbacks, self._scores_from_xla = None, [], False
        self._head_start = HeadStart(self._step, self._thread)
        self._companions = Companions(
            self.parameters, self.rows, self.uncentred_space, self.origins, self.action_space
        )
        for name, x in self._companions.inputs.items():
            self.observation_spec[name] = spec(*x.shape[1:], dtype=x.dtype)
        self._lay_out_results()

    def _lay_out_results(self) -> None:
        first = _BASIC_RESULTS + len(self.parameters.log_info)
        self._event_columns = slice(first, first + len(self._companions.info_keys))
        self._single_results = width = self._event_columns.stop + (2 if self._goals else 0)
        results = spec(width + (self._goals.info_width if self._goals else 0))
        played = self.action_spec if self.parameters.controllers else ()
        idle, observation = (
            spec(dtype=tf.bool) if self.has_idle_steps else (),
            self.observation_spec,
        )
        self._bundle = ArrayBundle((observation, results, observation, played, idle))
        self._names = sorted(self.observation_spec)

    def _as_step(self, parts: Nest, columns: Callable[[Any], Any]) -> EnvStep:
        reached, results, following, *rest = parts
        reward, terminated, truncated, success, *more = columns(results[:, : self._single_results])
        terms: Nest = ()
        if self._goals:
            terms = GoalTerms(more[-2], more[-1] > 0, results[:, self._single_results :])
        logged = dict(zip(self.parameters.log_info, more, strict=False))
        if events := self._companions.events:
            logged |= zip((f"events/{x}" for x in events), columns(reached[HAPPENED]), strict=True)
        ends = terminated > 0, truncated > 0
        return EnvStep(reached, reward, *ends, success, {}, following, terms, logged, (), *rest)

    def _begun(self, rows: np.ndarray) -> Observation:
        """Returns the present observation, with which these rows begin an episode."""
        self._companions.begin(self._episodes.observation, rows)
        arrays = self._episodes.observation | self._companions.inputs
        return {name: tf.constant(x) for name, x in arrays.items()}

    def _step(
        self, action: np.ndarray, end_episode: np.ndarray, reset_env: np.ndarray, *order: np.ndarray
    ) -> list[np.ndarray]:
        episodes, companions = self._episodes, self._companions
        idle = episodes.waiting if self.has_idle_steps else np.zeros_like(reset_env)
        if order:
            action, before = action.copy(), episodes.observation
            companions.act(before, action, order[0], before.get(self.mask_name or ""), ~idle)
        with self._turn:
            reached, results = episodes.step(action, end_episode, reset_env)
        following = episodes.observation
        if companions.inputs:
            reached = reached | companions.after_step(reached, results[:, self._event_columns])
            is_over = results[:, 1:3].any(axis=1) | end_episode | reset_env
            companions.begin(following, is_over | idle)
            following = following | companions.inputs
        arrays = [*(reached[x] for x in self._names), results, *(following[x] for x in self._names)]
        played = [action] * bool(self.parameters.controllers)
        return self._bundle.pack(arrays + played + [idle] * self.has_idle_steps)

    def _begin_step(self, *command: np.ndarray) -> list[np.ndarray]:
        if self._is_split:
            cast(ProcessGroup, self.simulators).begin_step(command[0])
        else:
            self._head_start.begin(*command)
        return []

    def _submit(self, *command: np.ndarray) -> bool:
        self._submitted = self._thread.helper.submit(self._step, *map(np.array, command))
        return True

    def _step_beside(self, step: Callable[[], Nest], learn: Callable[[], Any], device: str) -> Nest:
        """Steps on this thread while another learns."""
        if not self._has_traced_learning:  # which has to happen within the caller's scopes
            learn()
            self._has_traced_learning = True
            return step()

        def learn_on_device() -> None:
            with tf.device(device):
                learn()

        learning = self._thread.helper.submit(learn_on_device)
        try:
            return step()
        finally:
            learning.result()

    def _score(self, achieved: np.ndarray, desired: np.ndarray, info: Any = None) -> list:
        with self._turn, _functions_run_eagerly():
            if self._goals:
                rewards, ends = self._goals.score(achieved, desired, info)
            else:
                infos: list[Any] = [{} for _ in achieved]
                rewards, ends = self.simulators.on_first(
                    WrapperGroup.score, achieved, desired, infos
                )
        return [
            (rewards - self.reward_origin).astype(np.float32),
            *([] if ends is None else [ends]),
        ]

    def _from_xla(
        self,
        function: Callable[..., Any],
        inputs: Any,
        results: Any,
        rows: int,
        anywhere: bool = False,
    ) -> XlaCallback:
        def call(*arrays: np.ndarray) -> Any:
            if self._error:  # The loop ends only at a step that fails.
                raise self._error
            if anywhere or self._takes_any_thread:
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
        except UsageError as error:
            self._error = error
            raise
        except Exception as error:
            self._error = UserEnvironmentError(f"The environment raised {error!r}.")
            raise self._error from error


def _check_images(space: Any, observation: Mapping[str, np.ndarray]) -> None:
    """Refuses floats that would become a blank image when rounded to 256 levels."""
    for name, leaf in leaves(space).items():
        if leaf.dtype == "float32" and may_be_grid(leaf.space) and has_size_of_picture(leaf.space):
            span, declared = np.ptp(observation[name]), np.max(leaf.space.high - leaf.space.low)
            if 0 < span <= declared / 255 and (observation[name] % 1).any():
                raise UsageError(
                    f"The image {entry_name(leaf.path)!r} spans only {span:.3g} of the "
                    f"{declared:g} that its space declares, and is held in 256 levels of that "
                    "range. Declare its real bounds."
                )


@contextmanager
def _functions_run_eagerly() -> Iterator[None]:
    """A user's `tf.function` would otherwise wait for the very thread that calls it."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
