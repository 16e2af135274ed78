"""The one interface behind which training sees both kinds of environment."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.actions import flat_space
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import (
    ACTION_MASK,
    bounds,
    centred_space,
    is_integer_box,
    join,
    leaf_of,
    leaves,
)
from tf_hrl.core.tensors import Nest, Observation, as_float, flatten_rows, spec, specs_of_leaves
from tf_hrl.core.variables import Stateful
from tf_hrl.envs.making import registration_of
from tf_hrl.envs.masks import MaskLayout
from tf_hrl.envs.origins import REWARD
from tf_hrl.envs.parameters import EnvironmentParameters

READING_SETTINGS = (
    "origins",
    "max_sequence_length",
    "ignored_keys",
    "ignore_action_mask",
    "reading_version",
    "goal_info_key",
    "goal_indices",
)
_EXACT_IN_FLOAT32 = 2**24


class Command(NamedTuple):
    """An action for each row, and what to reset after it even if the episode would go on."""

    action: tf.Tensor
    end_episode: tf.Tensor
    reset_env: tf.Tensor
    order: Nest = ()  # with controllers: the skill, whether its turn begins, and its arguments


class GoalTerms(NamedTuple):
    """What a goal environment's step holds besides its goals, and relabelling has to keep."""

    reward: tf.Tensor  # the step's reward, less what `compute_reward` gives for it
    terminal: tf.Tensor  # it terminated, and `compute_terminated` does not account for that
    info: tf.Tensor  # [B, n]: the numbers in its info, for `compute_reward`


class EnvStep(NamedTuple):
    """The result of a command. A row whose episode ended has already begun the next one."""

    observation: Observation  # where the action led, before any reset
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor  # by the environment or its time limit; not by the command
    success: tf.Tensor  # 1, 0 or SUCCESS_UNKNOWN
    flags: dict[str, tf.Tensor]
    next_observation: Observation  # what to act on next
    goal_terms: Nest = ()  # GoalTerms, after `track_goal_terms`
    logged: dict[str, tf.Tensor] = {}  # noqa: RUF012  # by key of `log_info`; NaN where it is absent
    states: Nest = ()  # a tensor task's: before the action, and after it but before any reset
    action: Nest = ()  # with controllers: the action that was played
    is_idle: Nest = ()  # if it `has_idle_steps`: the row was only reset, and nothing else counts


# Given whether to step at all and the command, gives whether it did step and the packed result.
StepIf = Callable[[tf.Tensor, Command], tuple[tf.Tensor, Nest]]
HeadStartIf = Callable[[tf.Tensor, Command], tf.Tensor]  # gives whether nothing has failed


class BatchedEnvironment(Stateful, ABC):
    """`rows` copies of an environment that step together inside a TensorFlow graph.

    Attributes:
        model: The first copy or, if that is in another process, its `Description`.
        parameters: Its settings, with the `origins` that it has found.
        observation_space: That of the observations which it gives, after centring.
        observation_spec: Their arrays by name, with the mask, events and controllers' flags.
        action_space: That of one array, which stands for any `Dict` or `Tuple`.
        uncentred_space: That of the same observations in the environment's own units.
        origins: What has been subtracted from observations, in float64, by input name.
        reward_origin: What has been subtracted from every reward.
        wants_normalization: Whether a `NormalizeObservation` has left its work to the filters.
        needs_python_loop: Whether a graph must not call its step, which may be tied to the caller's
            thread or call TensorFlow itself. An XLA program may, under `drive`.
        has_idle_steps: Whether a row takes the step after its episode's end to reset.
        resets_rows: Whether a command can reset one row.
        max_frames: The time limit as the environment states it.
        step_limit: The number of steps after which an episode is sure to be over.
        mask_name: The key of a flat observation that says which actions are allowed, if any.
        mask_source: Where the environment gives that mask, in words.
        stacked_frames: How many frames the observation stacks, if each step surely adds just one.
        size_in_bytes: About what the copies take. It is already taken.
        export_notes: What to tell whoever uses the export, besides the `python_hooks`.
    """

    in_graph: bool  # whether XLA can compile `step` and `compute_reward`

    needs_python_loop = wants_normalization = has_idle_steps = False
    resets_rows = True

    def __init__(
        self,
        model: Any,
        rows: int,
        max_frames: int | None,
        parameters: EnvironmentParameters,
        space: spaces.Space,
        origins: Mapping[str, np.ndarray],
    ) -> None:
        self.model, self.uncentred_space = model, space
        self.action_space = flat_space(model.action_space)
        self.rows, self.max_frames, self.step_limit = rows, max_frames, max_frames
        self._has_found_origins = parameters.origins is None and parameters.reading_version > 2
        listed = {name: x.tolist() for name, x in origins.items()}
        self.parameters = dataclasses.replace(parameters, origins=listed)
        self.origins = {name: x for name, x in origins.items() if name != REWARD}
        self.reward_origin = float(origins.get(REWARD, 0))
        self.observation_space = centred_space(space, self.origins)
        self.leaves = leaves(self.observation_space)
        self.observation_spec = specs_of_leaves(self.leaves)
        action = leaf_of(self.action_space)
        dtype = "float32" if action.dtype == "uint8" else action.dtype
        if self.parameters.reading_version > 1 and _has_large_integers(self.action_space):
            dtype = "int64"
        self.action_spec = spec(*action.shape, dtype=dtype)
        self.success_fn = self.parameters.success_fn
        self.python_hooks: list[str] = []
        self.export_notes: list[str] = []
        self.stacked_frames, self.size_in_bytes = 1, 0
        self.mask_name: str | None = None
        self.mask_source: str | None = None
        self._mask: MaskLayout | None = None

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Starts every row afresh. Not for use inside a graph."""

    @abstractmethod
    def restart(self) -> Observation:
        """Starts each row's next episode, as after a `borrow`. Not for use inside a graph."""

    def rest_after(self, episodes: Sequence[int]) -> None:
        """Says that each row's steps are of no use once it has played that many episodes."""

    @abstractmethod
    def borrow(self) -> "BatchedEnvironment":
        """A batch of one row over the first copy, with episodes of its own and nothing to close.

        Using it breaks into this batch's episode.
        """

    @abstractmethod
    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        """Carries out a command, and runs `meanwhile` at the same time where that is possible."""

    def can_be_called_from_xla(self) -> bool:
        """Whether an XLA program can call Python for its step and its `compute_reward`."""
        return False

    def packed_step_from_xla(self) -> StepIf | None:
        """Such a `packed_step`, or None. From then on, `compute_reward` too is traced that way."""
        return None

    def head_start_from_xla(self) -> HeadStartIf:
        """Gives what begins the next `packed_step_from_xla`, so that it runs beside other work."""
        raise NotImplementedError

    def wants_head_start(self, seconds: float, steps: int) -> bool:
        """Whether that is safe and pays, given how long the steps since it was last asked took."""
        return False

    def drive(self, program: Callable[[], Any]) -> Any:
        """Runs an XLA program that calls Python, and gives its result even after Ctrl-C."""
        return program()

    def packed_step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> Nest:
        """`step` without its `unpack`, which is cheaper inside the XLA program that follows."""
        return self.step(command, meanwhile)

    def unpack(self, packed: Nest) -> EnvStep:
        """The result of a `packed_step`."""
        return packed

    @abstractmethod
    def track_goal_terms(self) -> GoalTerms:
        """Has each step give its `goal_terms`, whose row specs these are.

        It may try a real step, so it comes before `reset`, and before anything is traced.
        """

    @abstractmethod
    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor, info: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """A goal environment's reward for flat goals, and its termination if it can tell.

        If the environment raises inside a graph, rewards are NaN, and `own_errors` raises later.
        """

    def encode_infos(self, infos: Iterable[Mapping[str, Any]]) -> np.ndarray:
        """Gives recorded steps' infos as rows of `GoalTerms.info`, after `track_goal_terms`."""
        return np.zeros((len(list(infos)), 0), np.float32)

    @property
    def command_spec(self) -> Command:
        """The row specs of a command."""
        flag, sizes = (
            spec(dtype=tf.bool),
            [x.argument_count for x in self.parameters.controllers if x],
        )
        return Command(self.action_spec, flag, flag, spec(2 + max(sizes)) if sizes else ())

    @property
    def map_rows(self) -> tuple[str, ...] | None:
        """The rows of a built-in task's map, from whatever file or text they came."""
        return getattr(self.declared("layout"), "rows", None)

    def chosen_settings(self) -> dict[str, Any]:
        """Gives the settings that a trial has chosen, which a run has to store."""
        return {"origins": self.parameters.origins} if self._has_found_origins else {}

    def reading_settings(self) -> dict[str, Any]:
        """Gives the settings under which another batch has the same observations as this one."""
        return {name: getattr(self.parameters, name) for name in READING_SETTINGS}

    def uncentred(self, observation: Observation) -> Observation:
        """Gives an observation in the environment's own units, as float64 where it was centred."""
        restored = {n: tf.cast(observation[n], tf.float64) + x for n, x in self.origins.items()}
        return dict(observation) | restored

    def is_faulty(self, observation: Observation) -> tf.Tensor:
        """Tells for each row whether it has a NaN, or an infinity outside its bounds."""
        faulty = tf.zeros([self.rows], tf.bool)
        for name, leaf in self.leaves.items():
            if leaf.dtype == "float32":
                x, (low, high) = flatten_rows(observation[name]), map(np.ravel, bounds(leaf.space))
                # An infinite bound admits infinity, and NaN fails any comparison.
                least = np.where(np.isinf(low), low, np.finfo(np.float32).min)
                most = np.where(np.isinf(high), high, np.finfo(np.float32).max)
                faulty |= ~tf.reduce_all((x >= least) & (x <= most), axis=1)
        return faulty

    def declared(self, name: str, default: Any = None) -> Any:
        """An attribute that the environment may have."""
        return getattr(self.model, name, default)

    def evaluation_arguments(self) -> Mapping[str, Any]:
        """The arguments for evaluation's copies that replace or add to `kwargs`."""
        parameters = self.parameters
        if parameters.eval_kwargs is not None:
            return parameters.eval_kwargs
        registered = registration_of(parameters.env)
        taken = {*parameters.kwargs, *(registered.kwargs if registered else ())}
        defaults = self.declared("default_eval_kwargs", {})
        return {name: x for name, x in defaults.items() if name not in taken}

    def success(self, step: EnvStep) -> tf.Tensor:
        """The success of each row, should its episode end with this step."""
        if self.success_fn is None:
            return step.success
        observation = join(self.observation_space, self.uncentred(step.observation))
        reward = step.reward + self.reward_origin
        return as_float(self.success_fn(observation, reward, step.terminated))

    def reset_seed(self, row: int, episode: int) -> int | None:
        """The seed of a row's episode, counted from 0 since `reset`, if it has one of its own."""
        return None

    def get_record(self) -> dict[str, np.ndarray]:
        """The state that is not held in variables."""
        return {}

    def replay(self, record: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Observation] | None:
        """Restores a record. If some rows had to restart, returns their mask and observation."""
        return None

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Raises what the environment raises inside a graph, without TensorFlow's wrapping."""
        try:
            yield
        except UserEnvironmentError as error:  # TensorFlow may have wiped its cause on the way
            raise error from error.__cause__ or error.__context__

    def close(self) -> None:
        """Frees the environments."""
        return

    def _use_mask(self, source: str | None) -> None:
        if source is not None:
            self._mask = MaskLayout(self.observation_space, self.action_space, source)
            self.mask_name, self.mask_source = self._mask.name, source
            if self.mask_name == ACTION_MASK:
                self.observation_spec[ACTION_MASK] = spec(self._mask.size, dtype=tf.bool)


def given_origins(
    parameters: EnvironmentParameters, space: spaces.Space
) -> dict[str, np.ndarray] | None:
    """Checks the setting `origins` against a space. Gives None if a trial has to find them."""
    if parameters.origins is None:
        return None if parameters.reading_version > 2 else {}
    shapes = {name: x.shape for name, x in leaves(space).items() if x.dtype == "float32"}
    shapes[REWARD] = ()
    try:
        given = parameters.origins.items()
        return {
            name: np.zeros(shapes[name]) + np.broadcast_to(x, shapes[name]) for name, x in given
        }
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UsageError(
            f"EnvironmentParameters.origins is {parameters.origins!r:.200}, but this environment "
            f"takes a dict of numbers in any of the shapes {shapes}."
        ) from None


def _has_large_integers(space: Any) -> bool:
    if not is_integer_box(space):
        return False
    return max(-int(space.low.min()), int(space.high.max())) > _EXACT_IN_FLOAT32
