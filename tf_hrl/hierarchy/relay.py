"""Explores by bringing what the agent controls to the object that the task is about."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.optimize import linear_sum_assignment

from tf_hrl.core.checks import check_indices, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import Leaf, find_leaf, goal_leaves
from tf_hrl.core.tensors import Observation, flatten_rows, select
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.directives import Evidence, joined, origins_of, size_of
from tf_hrl.hierarchy.estimates import rounded
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.windows import Window
from tf_hrl.networks.heads import Perceptron
from tf_hrl.networks.network import Network

_FOLLOWS = 0.03  # the share of an element's changes that the actions have to explain
_STILL = 0.03  # of the object's largest move
_UNRELATED = 3.0  # A gap at contact of this many usual ones is no coordinate of the effector.
_NEARER = 0.8  # of the usual gap, at contact
_STRIDE, _PASSES = 2.0, 8  # the steps asked of a guided action, and the passes that find it

Effector = Sequence[int | None]


class Relay(Learner):
    """Has some training actions bring the effector, such as a gripper, to the achieved goal.

    Hindsight teaches nothing while an object lies still. Relay HER (Luo et al., 2023) therefore
    mixes the steps of a reaching policy into training. Here they come from a learned model of how
    actions move the effector. Evaluation and the export use the agent alone.

    Args:
        effector: For each element of `achieved_goal`, the index in the observation of the same
            coordinate of the effector, or None. By default it is found from random play. An empty
            list guides nothing, and is what is found where the goal is the agent's own position.
        share: The share of actions that are guided while the effector is not `near`.
        near: The distance within which the agent is left alone. By default, half that at which
            the object began to move in random play.
        step: How far an element of the effector usually moves in one step. By default, measured.
        key: The entry of the observation that holds the effector. By default the main entry.
    """

    batch_size, updates_per_step = 128, 1 / 16

    def __init__(
        self,
        effector: Effector | None = None,
        share: float = 0.4,
        near: float | None = None,
        step: float | None = None,
        key: str | None = None,
    ) -> None:
        self.effector, self.share = effector, check_range("Relay.share", share, 0.0, 1.0)
        self.near = near if near is None else check_range("Relay.near", near)
        self.step = step if step is None else check_positive("Relay.step", step)
        self.key = key

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        left_open = [x for x in ("effector", "near", "step") if getattr(self, x) is None]
        if not left_open or (self.effector is not None and not len(self.effector)):
            return {}
        (entry, goal), played = self._leaves(evidence.env), evidence.far_steps()
        origins = [origins_of(x, evidence.env) for x in (entry, goal)]
        own, own_next, point, point_next = (
            np.concatenate([joined(getattr(x, end), leaves.values()) for x in played]) + origin
            for leaves, origin in zip((entry, goal), origins, strict=True)
            for end in ("before", "after")
        )
        actions = played[0].action
        changes = (own_next - own)[: len(played[0].episode.flat)]
        moves = np.linalg.norm(point_next - point, axis=1)
        # A step's predecessor is one batch of rows earlier.
        rows = np.concatenate([np.full(x.episode.size, x.episode.shape[1]) for x in played])
        is_moving = moves > _STILL * moves.max()
        begins = is_moving & ~is_moving[np.maximum(np.arange(len(moves)) - rows, 0)]
        contact = begins if begins.any() else np.ones_like(begins)
        effector = self.effector
        if effector is None:
            is_agent = actions is None or is_moving.mean() > 0.5
            effector = []
            if not is_agent:
                alike = _likeness((point_next - point)[is_moving], (own_next - own)[is_moving])
                effector = _nearest(own, point, contact, _follows(changes, actions), alike)
        if not (pairs := _pairs(effector)).size:
            return {"effector": []} if self.effector is None else {}
        gap = np.linalg.norm(own[:, pairs[1]] - point[:, pairs[0]], axis=1)
        near = np.median(gap[begins]) / 2 if begins.any() else 0.0
        step = np.sqrt(np.mean(changes[:, pairs[1]] ** 2)) or 1.0
        found = {"effector": effector, "near": rounded(near, 0, 3), "step": rounded(step, 0, 3)}
        return {name: found[name] for name in left_open}

    def summary(self) -> tuple[str, str]:
        if not _pairs(self.effector or []).size:
            return "effector", "none apart from the achieved goal, so no action is guided"
        return "effector", f"elements {self.effector}, guided until within {self.near:g}"

    def build(self, level: Level) -> None:
        super().build(level)
        env, spaces = level.real_environment, level.agent.spaces
        entry, goal = self._leaves(env)
        if level.below or spaces.choice_counts:
            raise UsageError("Relay guides continuous actions, at the bottom level. List it there.")
        self._pairs, self._names = _pairs(self.effector or []), (list(entry), list(goal))
        if not self._pairs.size:
            self.updates_per_step = 0
            return
        self._held = self.hold_unfiltered({*entry, *goal})
        own, point = (origins_of(x, env) for x in (entry, goal))
        self._offset = (point[self._pairs[0]] - own[self._pairs[1]]).astype(np.float32)
        example, outputs = spaces.example(), self._pairs.shape[1] * (spaces.action_size + 1)
        layer = Perceptron(example, (64, outputs), output_scale=0.1)
        self.model = Network(layer, example, learning_rate=3e-3)

    def learn(self, window: Window, rng: Rng) -> None:
        if not self._pairs.size:
            return
        now = window.first()
        features = self.level.features(now.observation, now.target, now.achieved)
        move = (
            self._places(now.next_observation)[0] - self._places(now.observation)[0]
        ) / self.step

        def loss_fn(model: Any) -> tuple[tf.Tensor, None]:
            drift, effects = self._split(model(features))
            error = drift + tf.reduce_sum(effects * now.action[:, None], axis=2) - move
            return tf.reduce_mean(tf.sqrt(1 + error**2)), None

        self.model.minimize(loss_fn)

    def guide(
        self, view: Observation, target: tf.Tensor, achieved: tf.Tensor, action: tf.Tensor, rng: Rng
    ) -> tf.Tensor:
        if not self._pairs.size:
            return action
        own, point = self._places(view)
        gap = (point - own + self._offset) / self.step
        distance = tf.norm(gap, axis=1)
        wanted = gap / tf.maximum(distance / _STRIDE, 1.0)[:, None]
        drift, effects = self._split(self.model(self.level.features(view, target, achieved)))
        rate = 1 / (tf.reduce_sum(effects**2, axis=(1, 2))[:, None] + 1e-6)
        # Starting from the agent's action keeps whatever moves nothing, such as its grip.
        guided = action
        for _ in range(_PASSES):
            error = wanted - drift - tf.reduce_sum(effects * guided[:, None], axis=2)
            guided += rate * tf.reduce_sum(effects * error[:, :, None], axis=1)
            guided = tf.clip_by_value(guided, -1.0, 1.0)
        is_far = distance * self.step > self.near
        return select(is_far & rng.bernoulli(distance.shape, self.share), guided, action)

    def _leaves(self, env: BatchedEnvironment) -> tuple[dict[str, Leaf], dict[str, Leaf]]:
        """The entry that holds the effector, and the arrays of the achieved goal."""
        if not (goal := goal_leaves(env.observation_space, "achieved_goal")):
            raise UsageError(
                "Relay needs a goal environment, whose observation has achieved_goal. Without "
                "goals, take the preset sac or explore."
            )
        name = find_leaf(env.observation_space, self.key, "Relay.key")
        if self.effector is not None and len(self.effector):
            if len(self.effector) != (size := size_of(goal.values())):
                raise UsageError(
                    f"Relay.effector has {len(self.effector)} entries, and achieved_goal {size} "
                    "elements. Give an index or None for each."
                )
            given = [x for x in self.effector if x is not None]
            check_indices("Relay.effector", given, size_of([env.leaves[name]]))
        return {name: env.leaves[name]}, goal

    def _places(self, view: Observation) -> tuple[tf.Tensor, tf.Tensor]:
        """Where the effector is, and where the object."""
        held = self._held(view)
        own, point = (tf.concat([flatten_rows(held[x]) for x in y], axis=1) for y in self._names)
        columns = self._pairs[1] % own.shape[1]
        return tf.gather(own, columns, axis=1), tf.gather(point, self._pairs[0], axis=1)

    def _split(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The effector's move under no action, [B, k], and what each action adds, [B, k, A]."""
        output = tf.reshape(output, [output.shape[0], self._pairs.shape[1], -1])
        return output[:, :, 0], output[:, :, 1:]


def _pairs(effector: Effector) -> np.ndarray:
    """Indices in the goal over those in the observation: [2, k]."""
    return np.array([x for x in enumerate(effector) if x[1] is not None], int).reshape(-1, 2).T


def _follows(changes: np.ndarray, actions: Any) -> np.ndarray:
    """Which elements change with the actions, by a linear fit."""
    changes, actions = (x - x.mean(axis=0) for x in (changes, actions.reshape(len(changes), -1)))
    explained = actions @ np.linalg.lstsq(actions, changes, rcond=None)[0]
    return explained.var(axis=0) > (_FOLLOWS + actions.shape[1] / len(actions)) * changes.var(
        axis=0
    )


def _likeness(pushed: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The cosine between the moves of each element of the object and of the observation."""
    lengths = np.outer(*(np.linalg.norm(x, axis=0) for x in (pushed, changes)))
    return pushed.T @ changes / np.where(lengths > 0, lengths, 1)


def _nearest(
    own: np.ndarray, point: np.ndarray, contact: np.ndarray, follows: np.ndarray, alike: np.ndarray
) -> list[int | None]:
    """Pairs the object's elements with the controlled ones nearest to them at contact.

    Near the origin many are as near, so those that move as the object does count as nearer.
    """
    candidates = np.flatnonzero(follows)
    gaps = np.abs(point[:, :, None] - own[:, None, candidates])
    at_contact, usual = np.median(gaps[contact], axis=0), np.median(gaps, axis=0)
    # A copy of the object's own position is no effector.
    is_copy = usual <= 1e-4 * np.ptp(point, axis=0).max()
    costs = at_contact * np.exp(-4 * alike[:, candidates])
    rows, columns = linear_sum_assignment(np.where(is_copy, 1e30, costs))
    rows, columns = (x[~is_copy[rows, columns]] for x in (rows, columns))
    if not rows.size:
        return []
    is_related = at_contact[rows, columns] <= _UNRELATED * np.median(usual[rows, columns])
    rows, columns = rows[is_related], columns[is_related]
    near, far = (np.linalg.norm(x[rows, columns]) for x in (at_contact, usual))
    if not contact.all() and near > _NEARER * far:
        return []
    chosen = dict(zip(rows.tolist(), candidates[columns].tolist(), strict=True))
    return [chosen.get(index) for index in range(point.shape[1])]
