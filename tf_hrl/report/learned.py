"""A learned embedding beside the true position, and the paths of learned skills, as plain data."""

import copy
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.spaces import ACTION_MASK
from tf_hrl.core.tensors import Nest, Observation, compiled, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.envs.masks import random_action
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.level import Situation
from tf_hrl.hierarchy.stepping import Stack, States
from tf_hrl.report.playback import Actor, Playback, playback_seed

_MOST_SKILLS = 8
_SKILL_STEPS = 100
_ROAMING_EPISODES, _ROAMING_STEPS = 5, 400


class DirectedActor:
    """Plays the levels below `number`'s manager, which gives what `directive` returns."""

    def __init__(self, stack: Stack, number: int, playback: Playback) -> None:
        self._read = playback.read
        self.directives: dict[str, np.ndarray] = {}
        self.directive: Callable[[], Any] = bool
        self.mask_name, self.embedded = stack.env.mask_name, list[np.ndarray]()
        self._stack, self._number, self._step = stack, number, compiled(self._decide, xla=False)

    def act(
        self, observation: Any, is_first: Any = False, action_mask: Any = None, info: Any = None
    ) -> Any:
        inputs = self._read(observation)
        if is_first:
            self._states = zeros(self._stack.state_spec, 1)
        directive = tf.constant(np.asarray(self.directive())[None])
        self._states, action, point = self._step(self._states, inputs, directive)
        self.embedded.append(point.numpy()[0])
        return action.numpy()[0]

    def _decide(self, states: States, observation: Observation, directive: tf.Tensor) -> Any:
        stack, manager = self._stack, self._stack.levels[self._number - 1]

        def choose(_: Features, situation: Situation) -> tuple[tf.Tensor, Nest]:
            state = manager.agent_state(situation.carry, situation.restart)
            return manager.output.inverse(directive), state

        choosers: list[Any] = [choose if level is manager else None for level in stack.levels]
        states, _ = stack.advance(states, observation, tf.constant([False]))
        states, decisions = stack.decide(states, observation, choosers)
        return states, decisions[-1].choice.output, decisions[self._number].situation.achieved


class RandomActor:
    """Plays uniformly random actions."""

    mask_name: str | None = ACTION_MASK

    def __init__(self, space: spaces.Space) -> None:
        self.directives: dict[str, np.ndarray] = {}
        self._space = _seeded(space)

    def act(
        self, observation: Any, is_first: Any = False, action_mask: Any = None, info: Any = None
    ) -> Any:
        return random_action(self._space, action_mask)


def describe_learned(graph: GraphManager, playback: Playback) -> dict[str, Any]:
    """For the highest level with a learned space.

    `positions` and `embedded` are the same states, reached under each skill or random goals.
    """
    number, space = next(
        (number, level.in_action_space)
        for number, level in enumerate(graph.levels)
        if level.in_action_space.is_learned
    )
    actor, paths, embedded = DirectedActor(graph.collector.stack, number, playback), [], []
    is_skills = not space.has_goal
    draws = [_seeded(space.space).sample] * _ROAMING_EPISODES
    for index, actor.directive in enumerate(_each_skill(space.space) if is_skills else draws):
        paths.append(
            play_path(playback, actor, index, _SKILL_STEPS if is_skills else _ROAMING_STEPS)
        )
        embedded += actor.embedded[: len(paths[-1])]
        actor.embedded.clear()
    found = {
        "level": f"level_{number}",
        "positions": list(itertools.chain(*paths)),
        "embedded": _in_plane(np.array(embedded)),
    }
    if is_skills:
        at_random = RandomActor(playback.env.action_space)
        wandering = [play_path(playback, at_random, index, len(x)) for index, x in enumerate(paths)]
        found |= {"skills": paths, "random": wandering}
    return found


def _each_skill(space: Any) -> list[Callable[[], Any]]:
    if isinstance(space, spaces.Discrete):
        skills: Any = np.arange(min(int(space.n), _MOST_SKILLS))
    elif space.shape == (2,):
        angles = np.linspace(0, 2 * np.pi, _MOST_SKILLS, endpoint=False, dtype=np.float32)
        skills = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    else:
        seeded = _seeded(space)
        skills = [seeded.sample() for _ in range(_MOST_SKILLS)]
    return [itertools.repeat(skill).__next__ for skill in skills]


def play_path(
    playback: Playback, actor: Actor, number: int, steps: int, seconds: float = 2
) -> list[list[float]]:
    """Where the actor was at each of its actions. A slow simulator is cut off after `seconds`."""
    deadline, points = time.monotonic() + seconds, []
    for moment in itertools.islice(playback.episode(actor, playback_seed(number)), steps):
        if playback.outcome is None:
            points.append(np.round(moment.position, 3).tolist())
        if time.monotonic() > deadline:
            break
    return points


def in_two_numbers(points: np.ndarray) -> list[list[float]]:
    """The first two numbers of each point. A point of one number gets a zero."""
    return np.pad(points, [(0, 0), (0, 1)])[:, :2].astype(float).round(4).tolist()


def _in_plane(points: np.ndarray) -> list[list[float]]:
    """Points of more than two numbers are seen along their two main axes."""
    if points.shape[1] > 2:
        points = points @ np.linalg.eigh(np.cov(points.T))[1][:, -2:]
    return in_two_numbers(points)


def _seeded(space: Any) -> Any:
    space = copy.deepcopy(space)
    space.seed(0)
    return space
