"""A task's own stages as a level's directives (Toro Icarte et al., 2022)."""

import graphlib
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, Observation, as_count, as_float
from tf_hrl.core.variables import counter
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.envs.events import EVENTS, HAPPENED, RECENCY, Events, named_events
from tf_hrl.hierarchy.directives import Move, OneHotDirectives, Score
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.hierarchy.task_goal import TASK_REWARD, TaskReward
from tf_hrl.memory.memory import Experience


class Subtasks(OneHotDirectives):
    """The manager picks an event, and the level is paid 1 for bringing it about.

    A last subtask pays the task's own reward. An event cannot be picked while it holds. Every level
    sees which events hold, which have happened, and how recently.

    Args:
        events: Keys of flags in a step's `info`, and plain Python predicates on one raw
            observation, in any order. A dict gives them names.
        order: Names of events that have to happen in this order. Each can be picked only after the
            one before it, and until it has happened.
        prerequisites: For an event, the others that must have happened before it can be picked.
    """

    has_goal = stop_at_goal = has_preconditions = True

    def __init__(
        self,
        events: Events = (),
        order: Sequence[str] = (),
        prerequisites: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.events = named_events(events, "Subtasks.events")
        self.order, self.prerequisites = list(order), dict(prerequisites or {})
        self.size = len(self.events) + 1
        self.space = spaces.Discrete(self.size)
        self.task_reward = TaskReward()
        pairs = [(x, name) for name, needs in self.prerequisites.items() for x in needs]
        pairs += combinations(self.order, 2)
        self._check_names([*self.order, *self.prerequisites, *(x for x, _ in pairs)], pairs)
        self._needs = self._matrix(pairs)
        self._follows = self._matrix(list(pairwise(self.order)))
        self._is_ordered = np.isin(list(self.events), self.order)

    def environment_settings(self) -> dict[str, Any]:
        return {"events": self.events}

    def fitted(self, env: BatchedEnvironment) -> Self:
        if not self.events:
            raise UsageError("Subtasks.events is empty. List the flags in info that mark stages.")
        return super().fitted(env)

    def read(self, observation: Observation, env: BatchedEnvironment) -> Nest:
        return observation

    def achieved(self, observation: Nest) -> tf.Tensor:
        return tf.pad(observation[EVENTS], [[0, 0], [0, 1]])

    def can_start(self, observation: Nest) -> tf.Tensor:
        happened, recency = observation[HAPPENED], observation[RECENCY]
        is_ready = (1 - happened) @ self._needs == 0
        # It counts only if it came after the one before it, and not by chance before that.
        is_behind = (happened > 0) & (recency >= recency @ self._follows) & self._is_ordered
        allowed = is_ready & ~is_behind & (observation[EVENTS] == 0)
        return tf.pad(as_float(allowed), [[0, 0], [0, 1]], constant_values=1.0) > 0

    def names(self) -> list[str]:
        return [*self.events, TASK_REWARD]

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(achieved * target, axis=1) > 0

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return as_float(~self.reached(achieved, target))

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        reached, paid = self.reached(move.end, move.target), self.task_reward.paid(reward, terminal)
        return as_float(reached) + move.target[:, -1] * paid, terminal | reached

    def read_step(self, step: EnvStep) -> EnvStep:
        self.task_reward.see(step)
        return step

    def _check_names(self, names: Sequence[str], pairs: Sequence[tuple[str, str]]) -> None:
        if self.events and (unknown := [name for name in names if name not in self.events]):
            raise UsageError(
                f"Subtasks.order or Subtasks.prerequisites names {unknown[0]!r}, which is none of "
                f"the events {list(self.events)}."
            )
        sorter = graphlib.TopologicalSorter[str]()
        for before, after in pairs:
            sorter.add(after, before)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            raise UsageError(
                f"The subtasks {' -> '.join(error.args[1])} each wait for the one before, so none "
                "could be picked. Name an event once in Subtasks.order, and break the circle."
            ) from None

    def _matrix(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        return np.array([[(a, b) in pairs for b in self.events] for a in self.events], np.float32)


class EventBonus(Learner):
    """Pays for each event's first time in an episode, and less the more episodes have had it.

    So a manager finds its way to the furthest stage that it knows, before the task has paid.

    Args:
        scale: The bonus is this over the root of that count, beside rewards of about 1 in size.
    """

    def __init__(self, scale: float = 1.0) -> None:
        self.scale = check_range("EventBonus.scale", scale)

    def build(self, level: Level) -> None:
        super().build(level)
        if HAPPENED not in level.real_environment.observation_spec:
            raise UsageError("EventBonus needs events. Give a level Subtasks, or take it out.")
        self.counts = counter(*level.real_environment.observation_spec[HAPPENED].shape)

    def observe(self, experience: Experience, mask: tf.Tensor) -> None:
        self.counts.assign_add(tf.reduce_sum(as_count(self._firsts(experience) & mask[:, None]), 0))

    def bonus(self, experience: Experience) -> tf.Tensor:
        each = self.scale * tf.math.rsqrt(as_float(self.counts + 1))
        return tf.reduce_sum(tf.where(self._firsts(experience), each, 0.0), axis=1)

    @staticmethod
    def _firsts(experience: Experience) -> tf.Tensor:
        return experience.next_observation[HAPPENED] > experience.observation[HAPPENED]
