"""Ends a training episode in which the agent has got stuck."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_hrl.core.checks import check_count, check_positive
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, clear, select, spec
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience


class _Spell(NamedTuple):
    place: tf.Tensor
    actions: tf.Tensor  # since the agent came there


class Stall(Learner):
    """Resets a training environment whose achieved goal has stayed in one place for too long.

    A robot on its back teaches nothing for the rest of its episode. The episode is cut off as by a
    time limit, so stalling neither costs nor pays. Evaluation plays every episode to its end.

    Args:
        actions: How many of its level's actions are too long.
        radius: The size of the place, as a share of how far the level's goals reach.
    """

    def __init__(self, actions: int = 100, radius: float = 0.5) -> None:
        self.actions = check_count("Stall.actions", actions)
        self.radius = check_positive("Stall.radius", radius)

    def build(self, level: Level) -> None:
        super().build(level)
        goals = level.in_action_space
        if not (isinstance(goals, GoalSpace) and goals.takes_any_point):
            raise UsageError("Stall needs a GoalSpace as this level's in_action_space.")
        self._travel, self._reach = goals.travel, self.radius * goals.reach
        self.state_spec = _Spell(spec(goals.size), spec())

    def note(self, experience: Experience, mask: tf.Tensor, state: Any) -> tuple[tf.Tensor, Nest]:
        place = select(state.actions > 0, state.place, experience.achieved)
        has_left = self._travel(place, experience.next_achieved) > self._reach
        actions = clear(has_left, state.actions + 1)
        return actions, _Spell(place, actions)

    def gives_up(self, state: Any) -> tf.Tensor:
        return state.actions >= self.actions
