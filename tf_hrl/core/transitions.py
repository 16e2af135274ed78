"""What agents see and learn from."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import Nest, select


class MaskedFeatures(NamedTuple):
    """`Features` on an environment with action masks, for an agent that `supports` them."""

    vector: tf.Tensor
    images: tuple[tf.Tensor, ...]
    mask: tf.Tensor  # bool [B, action_size], true where allowed; no element is left without a value


class Features(NamedTuple):
    """A batch of filtered observations, with the level's directive included."""

    vector: tf.Tensor  # float32 [B, n]: everything but images, discrete values one-hot
    images: tuple[tf.Tensor, ...] = ()  # uint8 [B, height, width, channels] each

    @property
    def mask(self) -> tf.Tensor | None:
        """The actions that are allowed, bool [B, action_size], or None if all are."""
        return None

    def with_mask(self, mask: tf.Tensor) -> "Features":
        """Returns these features with an action mask."""
        return MaskedFeatures(*self, mask)  # type: ignore[return-value]


class FeatureEntry(NamedTuple):
    """One array within `Features`: a key of the filtered observation, or the directive."""

    name: str
    shape: tuple[int, ...]
    is_image: bool = False
    is_directive: bool = False
    is_relabelled: bool = False  # it is a goal that hindsight may replace


class History(NamedTuple):
    """The stored steps around a batch's transitions: `S` sequences of `T` steps, time-major.

    Transition `i` begins at step `burn_in * S + i`, and ends at step `last[i]`.
    """

    observation: Features  # [T * S], under the goals that were in force when acting
    action: tf.Tensor  # [T * S]
    state: Nest  # [T * S]: what the agent's `step` was given
    is_first: tf.Tensor  # [T, S]: the step does not follow from the one before it
    last: tf.Tensor  # [B]
    burn_in: int

    def states(self, advance: Callable[[Features, Nest, tf.Tensor], Nest]) -> tuple[Nest, Nest]:
        """Recomputes the states that go with `observation` and with `next_observation`, [B] each.

        `advance(observation, state, action)` gives the state after one step, for `S` rows. Each
        sequence starts from its stored state. No gradient flows into the burn-in.
        """
        length, rows = self.is_first.shape
        before, after = list[Nest](), list[Nest]()
        for t in range(length):
            observation, stored, action = tf.nest.map_structure(
                lambda x, t=t: x[t * rows : (t + 1) * rows],
                (self.observation, self.state, self.action),
            )
            state = select(self.is_first[t], stored, after[-1]) if after else stored
            if t == self.burn_in:
                state = tf.nest.map_structure(tf.stop_gradient, state)
            before.append(state)
            after.append(advance(observation, state, action))

        def take(states: list[Nest], steps: tf.Tensor) -> Nest:
            return tf.nest.map_structure(lambda *x: tf.gather(tf.concat(x, 0), steps), *states)

        first = self.burn_in * rows + tf.range(self.last.shape[0])
        return take(before, first), take(after, self.last)


class ManagerValues(NamedTuple):
    """How the level above values each `next_observation`, [B], in this agent's units."""

    current: tf.Tensor  # if it gave the present directive again
    best: tf.Tensor  # if it chose anew


class Transition(NamedTuple):
    """A batch of `B` actions of one agent, and their results.

    The TD target is `reward + discount * where(terminal, 0, value(next_observation))`. With
    `n_step`, a transition runs from its `action` to the result of up to that many.
    """

    observation: Features
    action: tf.Tensor  # [B] or [B, n]
    reward: tf.Tensor  # [B], discounted to the start of the action
    next_observation: Features
    terminal: tf.Tensor  # [B]: true where nothing follows; a time limit is not terminal
    annotations: Nest = ()  # what the agent's `annotate` returned when it acted
    discount: tf.Tensor = None  # [B]: the weight of `next_observation`'s value
    imitation_weight: tf.Tensor | None = None  # [B], beside demonstrations; 0 for its own actions
    history: History | None = None  # if the agent has a `replay_window`
    manager: ManagerValues | None = None  # if the agent `needs_manager_values`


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


LAST_ACTION = "last_action"


class Encoded(NamedTuple):
    """When acting: the cells have already taken their step."""

    outputs: dict[str, tf.Tensor]  # of each network's encoder


class Sequences(NamedTuple):
    """The features are the last steps of `B` sequences of `T` steps, time-major."""

    state: dict[str, tf.Tensor]  # [T * B, n], as stored before each step
    fresh: tf.Tensor  # [T, B]: the step does not follow from the one before it
    burn_in: Nest = ()  # the features of the steps before them, if any


class Successors(NamedTuple):
    """Each row of the features was observed just after one step of these sequences."""

    state: dict[str, tf.Tensor]
    fresh: tf.Tensor
    observation: Features  # [T * B]
    action: tf.Tensor  # [T * B], as it was taken
    step: tf.Tensor  # for each row, an index into those


class RecurrentFeatures(NamedTuple):
    """`Features` together with what came before them, for an agent with recurrence.

    The agent passes them to its networks like any features, and gets one output row for each.
    A state is a dict: each network's cell by name, and the previous action under `LAST_ACTION`.
    """

    present: Features
    context: Encoded | Sequences | Successors

    @property
    def vector(self) -> tf.Tensor:
        """As in `Features`."""
        return self.present.vector

    @property
    def images(self) -> tuple[tf.Tensor, ...]:
        """As in `Features`."""
        return self.present.images

    @property
    def mask(self) -> tf.Tensor | None:
        """As in `Features`."""
        return self.present.mask
