"""Starts a training episode again when the agent has got stuck."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import Nest, clear, select, spec
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience


class _Spell(NamedTuple):
    place: tf.Tensor
    actions: tf.Tensor


class Stall(Learner):
    """x"""

    def __init__(self, actions: int | None = None, radius: float | None = None) -> None:
        self.actions, self.radius = actions, radius

    def build(self, level: Level) -> None:
        super().build(level)
        self.state_spec = _Spell(spec(level.in_action_space.size), spec())

    def note(self, experience: Experience, mask: tf.Tensor, state: Any) -> tuple[tf.Tensor, Nest]:
        goals = self.level.in_action_space
        is_away = goals.distance(state.place, experience.next_achieved) > self.radius
        anew = is_away | (state.actions >= self.actions)
        state = _Spell(
            select(anew, experience.next_achieved, state.place), clear(anew, state.actions + 1)
        )
        return state.actions, state

    def gives_up(self, state: Any) -> tf.Tensor:
        return state.actions >= self.actions
