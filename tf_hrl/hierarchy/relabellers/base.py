"""The interface for changing what an off-policy level learns from its memory."""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, Observation
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.directives import DirectiveSpace, LevelPart
from tf_hrl.hierarchy.learner import Level
from tf_hrl.memory.memory import Experience, Position, Replay


class Segment(NamedTuple):
    """Each action of a lower turn: [B, steps_limit, ...], stale from the turn's length on."""

    observation: Observation
    achieved: tf.Tensor
    action: tf.Tensor


class LowerTurn(NamedTuple):
    """The turn that an action caused below, in that level's goal space: `Experience.below`."""

    achieved: tf.Tensor
    next_achieved: tf.Tensor
    reached: tf.Tensor
    length: tf.Tensor
    missed_test: tf.Tensor  # it was a test, and the turn used all its actions without success
    segment: Nest  # a Segment, if a relabeller sets `needs_segment`


class SampleContext(NamedTuple):
    """Where a batch came from."""

    memory: Replay
    position: Position
    rng: Rng


class Relabeller(LevelPart):
    """Edits each sampled batch; memory itself never changes.

    A subclass writes `relabel` to change goals or actions, after which the level works out the
    rewards, or `rescore` to change those. Each level has its own copy, whose variables are saved
    with that level.
    """

    needs_segment = False  # whether to store every action of the lower turn
    changes_goals = False  # whether `relabel` sets targets; it may then use `Memory.run_end`
    test_share = 0.0  # the share of this level's actions that the levels below follow noise-free
    value_range: ValueRange | None = None  # bounds for the agent's Q

    def applies(self, goals: DirectiveSpace | None, env: BatchedEnvironment) -> bool:
        """Returns whether a level with this `in_action_space` uses it, or leaves it out."""
        return True

    def build(self, level: Level) -> None:
        """Takes the level, whose agent is not yet made. Raises UsageError if it does not fit."""
        self.level = level

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        """Returns the batch with other actions or targets."""
        return experience

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        """Returns the batch with other rewards or terminal flags. `stored` is as it was drawn."""
        return experience

    def goals_below(self, level: Level, any_point: bool = True) -> DirectiveSpace:
        """Returns the lower level's goals, or refuses. With `any_point`, any state must be one."""
        goals = DirectiveSpace() if level.below is None else level.below.in_action_space
        if not (goals.takes_any_point if any_point else goals.has_goal):
            raise UsageError(
                f"{type(self).__name__} needs a level below with a GoalSpace as its "
                "in_action_space. Take it out of this level's relabellers."
            )
        return goals
