"""Plays one episode at a time from Python, for maps and videos."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import tensorflow as tf

from tf_hrl.core.actions import layout_of
from tf_hrl.core.random import derive_seed
from tf_hrl.core.spaces import (
    ACHIEVED_GOAL,
    ACTION_MASK,
    DESIRED_GOAL,
    is_goal_dict,
    join,
    split,
)
from tf_hrl.core.tensors import Observation
from tf_hrl.envs.adapter import GymnasiumAdapter
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_batch, on_host
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.info import position_in, success_in
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tasks.layouts import Layout
from tf_hrl.envs.wrappers import step_limit
from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.hierarchy.parameters import AgentParameters


class Actor(Protocol):
    """What `load_policy` gives."""

    directives: dict[str, np.ndarray]
    mask_name: str | None

    def act(
        self, observation: Any, is_first: Any, action_mask: Any = None, info: Any = None
    ) -> Any: ...


class Moment(NamedTuple):
    """An observation, and the lower levels' targets in the plane, by the level's number."""

    observation: Any
    subgoals: dict[int, np.ndarray]
    position: Any = None


class Playback:
    """One copy of the evaluation environment, and what is known of its geometry.

    Without the levels' parameters, every directive of two or more numbers is taken for a point.
    `beside` is a batch of the environment that is open meanwhile: if no further copy can be made,
    this raises `SecondCopyError`. Otherwise only one copy is open at a time.

    Attributes:
        outcome: The latest episode's row, as in an evaluation, or None while it is under way.
        goal_lists: The levels' spaces that are lists of goals or skills, by the level's number.
    """

    def __init__(
        self,
        parameters: EnvironmentParameters,
        levels: Sequence[AgentParameters] | None = None,
        beside: BatchedEnvironment | None = None,
    ) -> None:
        # The actor runs its own controllers and events.
        plain = dataclasses.replace(parameters, processes=1, log_info=(), events=(), controllers=())
        self._batch = make_batch(plain, 1, evaluation=True, like=beside)
        if self._batch.in_graph:
            self._batch = make_batch(on_host(self._batch.model, self._batch.parameters), 1)
        self.env = made = self._batch.model
        self._most_steps = step_limit(made) or max(parameters.max_eval_frames, made.max_frames or 0)
        layout = self._batch.declared("layout")
        self.layout = layout if isinstance(layout, Layout) else None
        self._success_fn = parameters.success_fn
        self.outcome: dict[str, Any] | None = None
        fitted = _fitted_spaces(levels or (), self._batch)
        self.goal_lists = {number: x for number, x in fitted.items() if x.names()}
        points = {number: x for number, x in fitted.items() if x.has_places and x.size >= 2}
        self._goal_spaces = None if levels is None else points

    @classmethod
    def for_drawing(
        cls,
        parameters: EnvironmentParameters,
        levels: Sequence[AgentParameters] | None = None,
        beside: BatchedEnvironment | None = None,
    ) -> "Playback":
        """One whose environment renders RGB arrays, if it can."""
        playback = cls(parameters, levels, beside)
        simulator = playback.env.internal_env.unwrapped
        if "rgb_array" not in simulator.metadata.get("render_modes", ()):
            return playback
        if isinstance(parameters.env, str) and not isinstance(simulator, GymnasiumAdapter):
            kwargs = {**playback._batch.evaluation_arguments(), "render_mode": "rgb_array"}
            playback.close()  # Some simulators set their renderer up only when they are made.
            return cls(dataclasses.replace(parameters, eval_kwargs=kwargs), levels, beside)
        simulator.render_mode = "rgb_array"
        return playback

    def position(self, observation: Any) -> np.ndarray | None:
        """The first two numbers of the achieved goal, of a goal or of a maze's observation.

        An environment without an achieved goal may give it in its latest info instead.
        """
        space = self.env.observation_space
        if is_goal_dict(space):
            point = np.ravel(split(space, observation).get(ACHIEVED_GOAL, ()))
        elif (told := position_in(self.env.info)) is not None:
            point = np.ravel(told)
        elif self._goal_spaces:
            point = self._achieved(max(self._goal_spaces), observation)
        else:
            point = np.ravel(observation) if self.layout else np.empty(0)
        return point[:2].astype(float) if len(point) >= 2 else None

    def target(self, observation: Any) -> np.ndarray | None:
        """Where the task wants the position to be, if it says."""
        if DESIRED_GOAL in self._batch.leaves or is_goal_dict(self.env.observation_space):
            return np.ravel(observation["desired_goal"])[:2]
        return self._batch.declared("target") if self.layout else None

    def episode(
        self, actor: Actor, seed: int, actions: Sequence[Any] | None = None
    ) -> Iterator[Moment]:
        """Yields every moment of the episode with this seed, its last included.

        If there are recorded `actions`, those are taken, and the actor only gives its subgoals.
        """
        observation = self.env.reset(seed)
        drawn, subgoals = self.levels_in_plane(observation), {}
        self.outcome, total = None, 0.0
        for step in range(self._most_steps if actions is None else len(actions)):
            mask = self._mask_for(actor, observation)
            action = actor.act(observation, step == 0, info=self.env.info, **mask)
            if layout := layout_of(self.env.action_space):
                action = layout.flat(action)
            subgoals = subgoals_of(actor, drawn)
            yield Moment(observation, subgoals, self.position(observation))
            taken = action if actions is None else actions[step]
            observation, reward, terminated, over = self.env.step(self._in_space(taken))
            total += float(reward)
            if over:
                break
        success = self._success(observation, float(reward), bool(terminated))
        self.outcome = {"seed": seed, "return": total, "length": step + 1, "success": success}
        yield Moment(observation, subgoals, self.position(observation))

    def levels_in_plane(self, observation: Any) -> list[int] | None:
        """The levels whose goals begin with the position, if the levels are known."""
        if self._goal_spaces is None:
            return None
        position = self.position(observation)
        return [
            level
            for level in self._goal_spaces
            if position is not None
            # Centring rounds to float32, also where the position is near 0.
            and np.allclose(self._achieved(level, observation)[:2], position, atol=1e-4)
        ]

    def read(self, observation: Any) -> Observation:
        """The latest observation as the levels take it: flat, centred, and in a batch of one."""
        return cast(HostBatch, self._batch).read(observation)

    def close(self) -> None:
        self._batch.close()

    def _in_space(self, action: Any) -> Any:
        return np.asarray(action, self.env.action_space.dtype)[()]

    def _mask_for(self, actor: Actor, observation: Any) -> dict[str, np.ndarray]:
        if not self._batch.mask_name == ACTION_MASK == actor.mask_name:
            return {}
        return {"action_mask": self.read(observation)[ACTION_MASK].numpy()[0]}

    def _success(self, observation: Any, reward: float, terminated: bool) -> bool | None:
        success, batch = success_in(self.env.info), self._batch
        if self._success_fn is not None:
            nested = join(batch.observation_space, batch.uncentred(self.read(observation)))
            success = self._success_fn(nested, tf.constant([reward]), tf.constant([terminated]))
        with suppress(TypeError, ValueError):  # It is not one number.
            if (value := np.asarray(success, float).item()) >= 0:
                return value > 0
        return None

    def _achieved(self, level: int, observation: Any) -> np.ndarray:
        nested = join(self._batch.observation_space, self.read(observation))
        return self.in_real_units((self._goal_spaces or {})[level].achieved(nested), level)[0]

    def in_real_units(self, points: Any, of: int | str) -> np.ndarray:
        """Adds back the origin of a level's goals, or that of an entry of the observation."""
        if goals := (self._goal_spaces or {}).get(of):  # type: ignore[arg-type]
            return np.asarray(goals.describe(points))
        return points + np.ravel(self._batch.origins.get(str(of), 0.0))


def playback_seed(number: int) -> int:
    """The seed of an episode that is played only to be drawn."""
    return derive_seed(0, "playback", number) % 2**32


def subgoals_of(actor: Actor, levels: list[int] | None) -> dict[int, np.ndarray]:
    """The points that the actor's latest directives give these levels, or any level."""
    directives = {int(name.rpartition("_")[2]): x for name, x in actor.directives.items()}
    return {
        level: directive[:2]
        for level, directive in sorted(directives.items())
        if np.size(directive) >= 2 and (levels is None or level in levels)
    }


def _fitted_spaces(levels: Sequence[AgentParameters], env: Any) -> dict[int, DirectiveSpace]:
    """The lower levels' spaces of goals or skills, by their level's number."""
    spaces = {number: level.in_action_space for number, level in enumerate(levels) if number}
    return {number: x.fitted(env) if x.has_goal else x for number, x in spaces.items() if x}
