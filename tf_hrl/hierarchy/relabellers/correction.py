"""HIRO's off-policy correction (Nachum et al., 2018)."""

from functools import partial

import tensorflow as tf

from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, flatten_rows, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.hierarchy.learner import Level
from tf_hrl.hierarchy.relabellers.base import LowerRun, Relabeller, SampleContext
from tf_hrl.memory.memory import Experience


class OffPolicyCorrection(Relabeller):
    """Replaces each stored goal by the one under which today's worker would best repeat its turn.

    Args:
        num_samples: Random candidates, besides the stored goal and the one that was achieved.
        spread: Their deviation around the achieved goal, in half-ranges.
        stride: Scores only every n-th action of the turn, which divides the cost by n. A worker
            with state is scored on all.
    """

    needs_segment = True

    def __init__(self, num_samples: int = 8, spread: float = 0.5, stride: int = 1) -> None:
        self.num_samples = check_count("OffPolicyCorrection.num_samples", num_samples, minimum=0)
        self.spread = check_range("OffPolicyCorrection.spread", spread)
        self.stride = check_count("OffPolicyCorrection.stride", stride)

    def build(self, level: Level) -> None:
        super().build(level)
        self._goals = self.goals_below(level)
        assert level.below is not None
        self._worker = level.below
        if self._worker.agent is None:
            raise UsageError(
                f"OffPolicyCorrection replays the agent of {self._worker.name}, which has none. "
                "Use HindsightActions instead."
            )
        if tf.nest.flatten(self._worker.agent.state_spec):
            self.stride = 1  # its state depends on every step
        if self._worker.steps_limit is None:
            raise UsageError(
                f"OffPolicyCorrection stores whole turns of {self._worker.name}, so that level "
                "needs a step limit, not None."
            )

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        run, rows = experience.below, experience.reward.shape[0]
        achieved = self._goals.directive_for(run.achieved, run.next_achieved)
        assert achieved is not None
        half_width = (self._goals.space.high - self._goals.space.low) / 2
        noise = draw.rng.normal([self.num_samples, *achieved.shape])
        proposals = [achieved[None], achieved + self.spread * half_width * noise]
        others = self.level.output.inverse(_merge(tf.concat(proposals, axis=0)))
        candidates = tf.concat([experience.action, others], axis=0)
        best = tf.argmin(self._errors(self.level.output(candidates), run), axis=0)
        action = tf.gather(candidates, best * rows + tf.range(rows, dtype=tf.int64))
        return experience._replace(action=action)

    def _errors(self, directives: tf.Tensor, run: LowerRun) -> tf.Tensor:
        """The sum over the turn of |a_i - worker(s_i, g_i)|^2: [C * B, k] to [C, B]."""
        segment = tf.nest.map_structure(lambda x: x[:, :: self.stride], run.segment)
        rows, steps = segment.achieved.shape[:2]
        count = directives.shape[0] // rows
        view, achieved, taken = _copies(_merge(segment), count)
        targets = self._goals.target(directives, _copies(run.achieved, count))
        targets = _merge(tf.broadcast_to(targets[:, None], [count * rows, steps, self._goals.size]))
        replayed = self._replay(self._worker.features(view, targets, achieved), steps)
        if self._worker.agent.spaces.is_discrete:
            errors = tf.reduce_sum(flatten_rows(replayed != taken), axis=1)
        else:
            errors = tf.reduce_sum(tf.square(replayed - taken), axis=1)
        happened = self.stride * tf.range(steps, dtype=tf.int64) < run.length[:, None]
        return tf.reduce_sum(tf.where(happened, tf.reshape(errors, [count, rows, steps]), 0.0), 2)

    def _replay(self, features: Features, steps: int) -> tf.Tensor:
        """The worker's action for each of [turns * steps] features."""
        agent = self._worker.agent
        if not tf.nest.flatten(agent.state_spec):
            return agent.step(features, agent.state_spec, None)[0]
        turns = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, steps, *x.shape[1:]]), features)
        state, actions = zeros(agent.state_spec, turns.vector.shape[0]), []
        for index in range(steps):
            now = tf.nest.map_structure(partial(tf.gather, indices=index, axis=1), turns)
            action, state = agent.step(now, state, None)
            actions.append(action)
        return _merge(tf.stack(actions, axis=1))


def _merge(nest: Nest) -> Nest:
    """[a, b, ...] as [a * b, ...]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), nest)


def _copies(nest: Nest, count: int) -> Nest:
    """[b, ...] as [count * b, ...]."""
    return _merge(tf.nest.map_structure(lambda x: tf.broadcast_to(x, [count, *x.shape]), nest))
