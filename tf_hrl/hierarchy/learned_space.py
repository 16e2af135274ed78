"""What learned goals and learned skills share: a network that embeds the observation."""

from collections.abc import Sequence

import tensorflow as tf

from tf_hrl.core.checks import check_count, check_positive, check_range, check_sizes
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import find_leaf, split
from tf_hrl.core.tensors import Nest, Observation, as_count, as_float, repeat, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful, counter
from tf_hrl.filters.observation import ObservationFilter
from tf_hrl.filters.pipelines import InputPipeline
from tf_hrl.hierarchy.directives import DirectiveSpace, Embedder, desired_leaves
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience
from tf_hrl.networks.heads import Perceptron
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoEncoder, TorsoFactory

_CONSTRAINT_WEIGHT = 10.0
_SLOWEST_RATE = 0.002
_UPDATES_PER_REFRESH = 32
_LARGEST_MATRIX = 256  # With more elements than this, each is scaled by itself.
_LARGEST_DEVIATIONS = 10.0
_RIDGE = 1e-5
_STEADY = 1e-4  # an element's variance of change, over its squared mean change
STEPS_PER_UNIT = 20.0


class StepWhitening(Stateful):
    """Centres a vector, and maps it so that its changes over one step have a covariance of I / 400.

    What changes slowly is then large, and what flickers is small. An element that changes by the
    same amount on every step, a constant or a clock, becomes 0. Before the first update, all do.
    """

    def __init__(self, size: int) -> None:
        self._is_full = size <= _LARGEST_MATRIX
        shape = [size, size] if self._is_full else [size]
        self.updates = counter()
        self.mean, self.mean_change, self.largest_change, self.covariance, self.matrix = (
            tf.Variable(tf.zeros(x), trainable=False) for x in (*[[size]] * 3, shape, shape)
        )

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return (tf.matmul if self._is_full else tf.multiply)(x - self.mean, self.matrix)

    def update(self, start: tf.Tensor, end: tf.Tensor) -> None:
        """Learns from the two ends of a batch of steps."""
        updates = self.updates.assign_add(1)
        rate = tf.maximum(1 / as_float(updates), _SLOWEST_RATE)
        self.mean.assign_add(rate * (tf.reduce_mean(start, axis=0) - self.mean))
        mean = self.mean_change.assign_add(
            rate * (tf.reduce_mean(end - start, 0) - self.mean_change)
        )
        change = end - start - mean
        self.largest_change.assign(tf.maximum(self.largest_change, tf.reduce_max(abs(change), 0)))
        if self._is_full:
            products = tf.matmul(change, change, transpose_a=True) / change.shape[0]
        else:
            products = tf.reduce_mean(tf.square(change), axis=0)
        self.covariance.assign_add(rate * (products - self.covariance))
        repeat(as_count(updates % _UPDATES_PER_REFRESH == 1), lambda _: self._refresh())

    def _refresh(self) -> None:
        covariance = self.covariance.read_value()
        variance = tf.linalg.diag_part(covariance) if self._is_full else covariance
        moves = variance > _STEADY * tf.square(self.mean_change) + 1e-24
        # Scaled by its variance alone, an element that rarely jumps would be huge when it does.
        variance = tf.maximum(variance, tf.square(self.largest_change / _LARGEST_DEVIATIONS))
        scale = tf.where(moves, tf.math.rsqrt(variance), 0.0)
        if self._is_full:
            identity = tf.eye(scale.shape[0])
            correlation = scale[:, None] * covariance * scale
            root = tf.linalg.cholesky(correlation * (1 - identity) + (1 + _RIDGE) * identity)
            scale = scale[:, None] * tf.transpose(tf.linalg.triangular_solve(root, identity))
        # Rounding can leave nearly equal elements without a root.
        self.matrix.assign(
            tf.where(tf.reduce_all(tf.math.is_finite(scale)), scale / STEPS_PER_UNIT, self.matrix)
        )


class LearnedSpace(DirectiveSpace, Learner):
    """A directive space that is also a learner of its level: `achieved` is a network's output."""

    key: str | None
    is_learned = True
    _keeps_average = False  # of the network's weights, as its target

    def _configure(
        self,
        size: int,
        key: str | None,
        input_filter: Sequence[ObservationFilter],
        torso: TorsoFactory | None,
        hidden_sizes: Sequence[int],
        learning_rate: float,
        batch_size: int,
        updates_per_step: float,
    ) -> None:
        kind = type(self).__name__
        self.size, self.key = check_count(f"{kind}.size", size), key
        self._filters, self._torso = input_filter, torso
        self._hidden_sizes = check_sizes(f"{kind}.hidden_sizes", hidden_sizes)
        self._learning_rate = check_positive(f"{kind}.learning_rate", learning_rate)
        self.batch_size = check_count(f"{kind}.batch_size", batch_size, minimum=2)
        self.updates_per_step = check_range(f"{kind}.updates_per_step", updates_per_step, 0.0, 1e6)

    def build(self, level: Level) -> None:
        super().build(level)
        env, kind = level.real_environment, type(self).__name__
        if level.is_top and level.learns:
            raise UsageError(f"{kind} needs a level above it. Bind it in a lower level's scope.")
        self._space = space = env.observation_space
        hidden = [name for name in env.leaves if name in (*desired_leaves(env), env.mask_name)]
        if self.key is not None:
            hidden = list(env.leaves.keys() - {find_leaf(space, self.key, f"{kind}.key")})
        self.input = InputPipeline(space, self._filters, hidden, share_goal_statistics=False)
        if tf.nest.flatten(self.input.state_spec):
            raise UsageError(
                f"{kind} embeds one observation at a time, so its input_filter cannot have a "
                "filter with state, such as FrameStack. Take it out."
            )
        self._held = level.input.hold_for(self.input, level.name)
        example, encoder = self.input.features(zeros(self.input.view_spec, 1)), None
        if self._torso is not None:
            entries = list(self.input.feature_entries.values())
            encoder = TorsoEncoder(self._torso, example, entries, f"{kind}.torso")
        width = example.vector.shape[1]
        self.whitening = StepWhitening(width) if width else None
        self.network = Network(
            Perceptron(
                example, (*self._hidden_sizes, self.size), output_scale=0.1, encoder=encoder
            ),
            example,
            learning_rate=self._learning_rate,
            target=self._keeps_average,
        )

    @property
    def is_new(self) -> bool:
        return not self.network.optimizer.steps.numpy()

    def achieved(self, observation: Nest) -> tf.Tensor:
        return self._embed(self.input.view_of_goal(split(self._space, observation)))

    def embedder(self, pipeline: InputPipeline) -> Embedder:
        held = pipeline.hold_for(self.input, self.level.name)
        return lambda view: self._embed(held(view))

    def observe(self, experience: Experience, mask: tf.Tensor) -> None:
        self.input.update(self._held(experience.observation), mask)

    def _embed(self, view: Observation) -> tf.Tensor:
        return self.network(self._whitened(self.input.features(view)))

    def _whitened(self, features: Features) -> Features:
        if self.whitening is None:
            return features
        return features._replace(vector=self.whitening(features.vector))

    def _take_in(self, experience: Experience) -> Features:
        """Updates the whitening. Gives the network's input before, then after each action."""
        views = map(self._held, (experience.observation, experience.next_observation))
        features = self.input.features(tf.nest.map_structure(lambda *x: tf.concat(x, 0), *views))
        if self.whitening is not None:
            self.whitening.update(*tf.split(features.vector, 2))
        return self._whitened(features)


def temporal_distance_loss(start: tf.Tensor, end: tf.Tensor, longest: float = 1.0) -> tf.Tensor:
    """Pushes unrelated points apart, while the two ends of each move stay within `longest`.

        mean of 10 max(0, |end_i - start_i| / longest - 1)^2 - log(1 + |end_(i-1) - start_i|)

    `start` and `end` are [B, size], from moves that were sampled independently.
    """
    excess = tf.nn.relu(length(end - start) / longest - 1)
    spread = tf.math.log1p(length(tf.roll(end, 1, axis=0) - start))
    return tf.reduce_mean(_CONSTRAINT_WEIGHT * tf.square(excess) - spread)


def length(x: tf.Tensor) -> tf.Tensor:
    """Returns each row's Euclidean norm, with a gradient at 0."""
    return tf.sqrt(tf.reduce_sum(tf.square(x), axis=1) + 1e-8)
