"""A bare XLA loop of gradient steps on one network, with no replay, target or optimiser state."""

import itertools

from stopwatch import Stopwatch, settings

from tf_hrl.core import process

process.quiet_tensorflow()
process.use_threads(1)

import tensorflow as tf  # noqa: E402

from tf_hrl.xla.cache import schedule_for_one_thread  # noqa: E402

STEPS_PER_CALL = 100

case = settings()
inputs = tf.Variable(tf.random.normal([case["batch_size"], case["sizes"][0]], seed=0))
shapes = list(itertools.pairwise(case["sizes"]))
kernels = [tf.Variable(tf.random.normal(x, stddev=x[0] ** -0.5, seed=0)) for x in shapes]
biases = [tf.Variable(tf.zeros(x[1:])) for x in shapes]


@tf.function(jit_compile=True)
def train() -> None:
    for _ in tf.range(STEPS_PER_CALL):
        with tf.GradientTape() as tape:
            x = inputs @ kernels[0] + biases[0]
            for kernel, bias in zip(kernels[1:], biases[1:], strict=True):
                x = tf.nn.relu(x) @ kernel + bias
            loss = tf.reduce_mean((x - inputs[:, :1]) ** 2)
        weights = kernels + biases
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-4 * gradient)


if __name__ == "__main__":
    schedule_for_one_thread()
    stopwatch = Stopwatch()
    for steps in itertools.count(STEPS_PER_CALL, STEPS_PER_CALL):
        train()
        stopwatch.tick(steps)
