"""What agents see and learn from."""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import Nest


class Features(NamedTuple):
    """A batch of filtered observations, with the level's directive included."""

    vector: tf.Tensor  # float32 [B, n]: everything but images, discrete values one-hot
    images: tuple[tf.Tensor, ...] = ()  # uint8 [B, height, width, channels] each

    @property
    def mask(self) -> tf.Tensor | None:
        """None: every action is allowed."""
        return None


class MaskedFeatures(NamedTuple):
    """`Features` on an environment with action masks, for an agent that `supports` them."""

    vector: tf.Tensor
    images: tuple[tf.Tensor, ...]
    mask: tf.Tensor  # bool [B, action_size], true where allowed; no element is left without a value


class FeatureEntry(NamedTuple):
    """One array within `Features`: an entry of the filtered observation, or the directive."""

    name: str
    shape: tuple[int, ...]
    is_image: bool = False
    is_directive: bool = False
    is_relabelled: bool = False  # it is a goal that hindsight may replace


class Transition(NamedTuple):
    """A batch of one agent's actions and their results."""

    observation: Features
    action: tf.Tensor
    reward: tf.Tensor
    next_observation: Features
    terminal: tf.Tensor  # true where nothing follows; a time limit is not terminal
    annotations: Nest = ()  # what the agent's `annotate` returned when it acted
    discount: tf.Tensor = 1.0  # [B]: the weight of `next_observation`'s value, unless terminal


class Subgoals(NamedTuple):
    """The `annotations` from which HIQL's policies learn: a state, seen with a goal, in each.

    The subgoal is k steps ahead. So is the waypoint, unless the goal comes sooner.
    """

    to_goal: Features
    to_waypoint: Features
    waypoint_to_goal: Features
    to_subgoal: Features
    next_to_subgoal: Features  # from the next state


class Rollout(NamedTuple):
    """An on-policy agent's recent actions: `T` slots for each of `B` environments."""

    transitions: Transition  # [T * B], time-major
    valid: tf.Tensor  # [T, B]: rows that acted less often leave their last slots empty
    continues: tf.Tensor  # [T, B]: the next slot carries on the same turn
