"""Plays one episode at a time from Python, for pictures of it."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tf_hrl.core.random import derive_seed
from tf_hrl.core.spaces import (
    ACHIEVED_GOAL,
    ACTION_MASK,
    DESIRED_GOAL,
    is_goal_dict,
    join,
    leaves,
    split,
)
from tf_hrl.envs.adapter import GymnasiumAdapter
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import as_batch, make_batch
from tf_hrl.envs.host.simulators import read_mask
from tf_hrl.envs.info import position_in, success_in
from tf_hrl.envs.masks import MaskLayout
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tasks.layouts import Layout
from tf_hrl.envs.wrappers import get_env, step_limit
from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.hierarchy.feature_goals import FeatureGoals
from tf_hrl.hierarchy.learned_space import LearnedSpace
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.serving.live import LivePolicy


class Actor(Protocol):
    """What `load_policy` gives."""

    directives: dict[str, np.ndarray]
    mask_name: str | None

    def act(self, observation: Any, is_first: Any = False, action_mask: Any = None) -> Any: ...


LiveActor = LivePolicy  # the same for levels that are still training


class Moment(NamedTuple):
    """An observation, and the lower levels' targets in the plane, by the level's number."""

    observation: Any
    subgoals: dict[int, np.ndarray]
    position: Any = None


class Outcome(NamedTuple):
    """How an episode went."""

    total_reward: float
    success: bool | None  # None if the task does not say


class Playback:
    """One copy of the evaluation environment, and what is known of its geometry.

    Without the levels' parameters, every directive of two or more numbers is taken for a point.
    `beside` is a batch of the environment that is open meanwhile: if no further copy can be made,
    this raises `SecondCopyError`. Otherwise only one copy is open at a time.

    Attributes:
        outcome: That of the latest episode, or None while it is under way.
        goal_lists: The levels' spaces that are lists of goals or skills, by the level's number.
    """

    def __init__(
        self,
        parameters: EnvironmentParameters,
        levels: Sequence[AgentParameters] | None = None,
        beside: BatchedEnvironment | None = None,
    ) -> None:
        in_this_process = dataclasses.replace(parameters, processes=1, log_info=())
        self._batch = make_batch(in_this_process, 1, evaluation=True, like=beside)
        if self._batch.in_graph:
            task, task.max_frames = self._batch.model, self._batch.max_frames
            self._batch = as_batch(get_env(GymnasiumAdapter(lambda: task)))
        self.env = made = self._batch.model
        self._most_steps = step_limit(made) or max(parameters.max_eval_frames, made.max_frames or 0)
        layout = self._batch.declared("layout")
        self.layout = layout if isinstance(layout, Layout) else None
        self._success_fn = parameters.success_fn
        self.outcome: Outcome | None = None
        fitted = _fitted_spaces(levels or (), self._batch)
        self.goal_lists = {number: x for number, x in fitted.items() if x.names()}
        points = {number: x for number, x in fitted.items() if _has_points(x)}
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

    def start(self, seed: int, number: int = 0) -> Any:
        """The first observation of an episode."""
        return self.env.reset(derive_seed(seed, "playback", number) % 2**32)

    def episode(self, actor: Actor, seed: int, number: int = 0) -> Iterator[Moment]:
        """Every moment of one episode, its last included. Each waits for the simulator's step."""
        observation = self.start(seed, number)
        drawn, subgoals = self.levels_in_plane(observation), {}
        self.outcome, total = None, 0.0
        for step in range(self._most_steps):
            action = actor.act(observation, step == 0, **self._mask_for(actor, observation))
            subgoals = {
                level: directive[:2]
                for name, directive in sorted(actor.directives.items())
                for level in [int(name.rpartition("_")[2])]
                if np.size(directive) >= 2 and (drawn is None or level in drawn)
            }
            yield Moment(observation, subgoals, self.position(observation))
            observation, reward, terminated, over = self.env.step(action)
            total += float(reward)
            if over:
                break
        self.outcome = Outcome(total, self._success(observation, float(reward), bool(terminated)))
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
            and np.allclose(self._achieved(level, observation)[:2], position)
        ]

    def close(self) -> None:
        self._batch.close()

    def _mask_for(self, actor: Actor, observation: Any) -> dict[str, np.ndarray]:
        if (source := self._batch.mask_source) is None or actor.mask_name != ACTION_MASK:
            return {}
        layout = MaskLayout(self.env.observation_space, self.env.action_space, source)
        return {"action_mask": read_mask(layout, self.env, observation, is_last=False)}

    def _success(self, observation: Any, reward: float, terminated: bool) -> bool | None:
        success, space = success_in(self.env.info), self.env.observation_space
        if self._success_fn is not None:
            nested = join(space, as_batch_of_one(space, observation))
            success = self._success_fn(nested, tf.constant([reward]), tf.constant([terminated]))
        with suppress(TypeError, ValueError):  # It is not one number.
            if (value := np.asarray(success, float).item()) >= 0:
                return value > 0
        return None

    def _achieved(self, level: int, observation: Any) -> np.ndarray:
        space = self.env.observation_space
        nested = join(space, as_batch_of_one(space, observation))
        return np.asarray((self._goal_spaces or {})[level].achieved(nested))[0]


def _fitted_spaces(levels: Sequence[AgentParameters], env: Any) -> dict[int, DirectiveSpace]:
    """The lower levels' spaces of goals or skills, by their level's number."""
    spaces = {number: level.in_action_space for number, level in enumerate(levels) if number}
    return {number: x.fitted(env) if x.has_goal else x for number, x in spaces.items() if x}


def _has_points(space: DirectiveSpace) -> bool:
    """Whether its targets can be places in a plane."""
    return space.has_goal and space.size >= 2 and not isinstance(space, FeatureGoals | LearnedSpace)


def as_batch_of_one(space: Any, observation: Any) -> dict[str, tf.Tensor]:
    """One nested observation as the levels take it."""
    flat = split(space, observation)
    return {n: tf.constant(np.asarray(flat[n], x.dtype)[None]) for n, x in leaves(space).items()}
