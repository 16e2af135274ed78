"""Calls gymnasium environments from inside a TensorFlow graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import ACHIEVED_GOAL
from tf_hrl.core.tensors import Nest, Observation, spec
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep, StepIf
from tf_hrl.envs.host.bundle import ArrayBundle
from tf_hrl.envs.host.episodes import EpisodeRunner
from tf_hrl.envs.host.simulators import WrapperGroup, is_free_of_threads, overridden_methods
from tf_hrl.envs.wrappers import GymWrapper
from tf_hrl.xla.callbacks import XlaCallback, call_python


class HostBatch(BatchedEnvironment):
    """Wrapped gymnasium environments behind the batched interface."""

    in_graph = False

    def __init__(self, wrappers: Sequence[GymWrapper], max_frames: int | None = None) -> None:
        super().__init__(wrappers[0], len(wrappers), max_frames or wrappers[0].max_frames)
        self._group = WrapperGroup(wrappers)
        self._episodes = EpisodeRunner(self._group, self.max_frames)
        self._bundle = ArrayBundle((self.observation_spec, spec(4), self.observation_spec))
        self._thread = ThreadPoolExecutor(1)
        self._in_flight: Future[list] = Future()
        self._error: Exception | None = None
        self._callback: XlaCallback | None = None
        self._takes_batches: dict[str, bool] = {}
        self.python_hooks = [
            f"{type(self.model).__name__}.{name}"
            for name in overridden_methods(self.model)
            if name in ("preprocess_obs", "reset", "step")
        ]

    def declared(self, name: str, default: Any = None) -> Any:
        if hasattr(self.model, name):
            return getattr(self.model, name)
        env = self.model.internal_env
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default

    def reset(self, seed: int) -> Observation:
        self._guarded(self._episodes.reset, seed)
        return self._current_observation()

    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        return self.unpack(self.packed_step(command, meanwhile))

    def packed_step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> Nest:
        specs = self._bundle.piece_specs
        if meanwhile is None:
            return self._call_host(self._step, command, specs, self.rows)
        with tf.control_dependencies([tf.numpy_function(self._submit, command, tf.bool)]):
            finished = meanwhile()
        with tf.control_dependencies([finished]):
            return self._call_host(lambda: self._in_flight.result(), [], specs, self.rows)

    def packed_step_from_xla(self) -> StepIf | None:
        if not XlaCallback.is_available():
            return None
        flag = spec(dtype=tf.bool)
        inputs, results = (
            [spec(self.rows, *x.shape, dtype=x.dtype) for x in specs]
            for specs in (Command(self.action_spec, flag, flag), self._bundle.piece_specs)
        )
        step = partial(self._guarded, self._step)
        if not self.declared("steps_on_any_thread", is_free_of_threads(self.model)):
            step = partial(self._on_own_thread, step)
        callback = self._callback = XlaCallback(step, inputs, results)
        return lambda wanted, command: callback.call_if(wanted, *command)

    def unpack(self, packed: Nest) -> EnvStep:
        reached, results, following = self._bundle.unpack(packed)
        reward, terminated, truncated, success = tf.unstack(results, axis=1)
        return EnvStep(reached, reward, terminated > 0, truncated > 0, success, {}, following)

    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        asked = {"compute_reward": spec()}
        if self.declared("compute_terminated") is not None:
            asked["compute_terminated"] = spec(dtype=tf.bool)

        def ask(*goals: np.ndarray) -> list[np.ndarray]:
            return [self._ask(n, *goals).astype(s.dtype.as_numpy_dtype) for n, s in asked.items()]

        answers = self._call_host(ask, [achieved, desired], asked, achieved.shape[0])
        return answers["compute_reward"], answers.get("compute_terminated")

    def get_record(self) -> dict[str, np.ndarray]:
        return self._episodes.get_record()

    def replay(self, record: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Observation] | None:
        restarted = self._guarded(self._episodes.replay, record)
        return (restarted, self._current_observation()) if restarted.any() else None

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
        if self._callback:
            self._callback.raise_if_failed()

    def close(self) -> None:
        self._thread.shutdown()
        for member in self._group.members:
            member.close()

    def _current_observation(self) -> Observation:
        return {name: tf.constant(x) for name, x in self._episodes.observation.items()}

    def _step(self, *command: np.ndarray) -> list[np.ndarray]:
        return self._bundle.pack(self._episodes.step(*command))

    def _on_own_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # XLA's threads take turns, and a simulator may be tied to one, as OpenGL is.
        return self._thread.submit(function, *arguments).result()

    def _submit(self, *command: np.ndarray) -> bool:
        self._in_flight = self._thread.submit(self._step, *map(np.array, command))
        return True

    def _ask(self, method: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Calls one of a goal environment's methods, on the whole batch if it allows that."""
        function, dtype = self.declared(method), self.leaves[ACHIEVED_GOAL].space.dtype
        achieved, desired = achieved.astype(dtype), desired.astype(dtype)
        infos = np.array([{} for _ in achieved])
        if self._takes_batches.get(method):
            return np.asarray(function(achieved, desired, infos))
        one_by_one = np.array(list(map(function, achieved, desired, infos))).reshape(len(infos))
        if method not in self._takes_batches:
            try:
                whole = np.asarray(function(achieved, desired, infos))
            except Exception:  # any failure just means one at a time
                whole = np.zeros(())
            agrees = whole.shape == one_by_one.shape and np.array_equal(whole, one_by_one)
            self._takes_batches[method] = agrees
        return one_by_one

    def _call_host(self, function: Callable[..., Any], inputs: Any, specs: Any, rows: int) -> Any:
        flat_specs = tf.nest.flatten(specs)
        types = [s.dtype for s in flat_specs]
        outputs = tf.nest.flatten(call_python(partial(self._guarded, function), inputs, types))
        for output, row_spec in zip(outputs, flat_specs, strict=True):
            output.set_shape([rows, *row_spec.shape])
        return tf.nest.pack_sequence_as(specs, outputs)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except UsageError as error:
            self._error = error
            raise
        except Exception as error:
            self._error = UserEnvironmentError(f"The environment raised {error!r}.")
            raise self._error from error
