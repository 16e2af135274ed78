"""The private names of TensorFlow and Keras that tf_hrl uses. Check them at each upgrade."""

import random
from typing import Any

import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_call_module, xla_optimization_barrier
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.context import context as eager_context
from tensorflow.python.eager.context import context_safe
from tensorflow.python.framework.ops import uid

__all__ = ["uid", "xla_call_module", "xla_optimization_barrier"]
_KERAS_SEEDS = ("global_random_seed", "global_seed_generator")


def has_started() -> bool:
    """Whether TensorFlow has been used in this process, and so has read its flags."""
    return context_safe() is not None


def read_flags() -> None:
    """Makes TensorFlow read TF_XLA_FLAGS now. It does so once, when it first needs any of them."""
    eager_context()
    pywrap_tfe.TF_GetXlaConstantFoldingDisabled()


def is_tracing_for_xla() -> bool:
    """Whether the function that is being traced will be compiled."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def device_kind() -> str:
    """The kind of device that calls go to: that of the scope, or else TensorFlow's own choice."""
    chosen = eager_context().device_spec.device_type
    return chosen or ("GPU" if tf.config.get_visible_devices("GPU") else "CPU")


def fresh_seeds(seed: int) -> tuple[Any, ...]:
    """What `keras.utils.set_random_seed` leaves in Keras and TensorFlow, for `exchange_seeds`."""
    return [seed, None], seed, random.Random(seed)


def exchange_seeds(new: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sets the global seeds, and returns the old ones, which no public function gives."""
    context = eager_context()
    of_keras = list(map(global_state.get_global_attribute, _KERAS_SEEDS))
    old = of_keras, context._seed, getattr(context, "_rng", None)
    of_keras, context._seed, context._rng = new
    for name, value in zip(_KERAS_SEEDS, of_keras, strict=True):
        global_state.set_global_attribute(name, value)
    return old
