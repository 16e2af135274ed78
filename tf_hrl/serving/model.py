"""An exported model in a session, which is how TensorFlow Serving runs it.

A session call has a fraction of the overhead of a restored `tf.function`, and that overhead is
nearly all the time that a small policy takes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.util import deprecation

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.description import read_description
from tf_hrl.serving.tensors import TensorSpec

DEFAULT_SIGNATURE = "serving_default"


class Signature:
    """One entry point of a model. Threads may call it at the same time."""

    def __init__(self, session: tf.compat.v1.Session, definition: Any) -> None:
        self.definition = definition
        self.inputs = {name: _spec_of(info) for name, info in sorted(definition.inputs.items())}
        self._outputs = sorted(definition.outputs)
        options = CallableOptions(
            feed=[definition.inputs[name].name for name in self.inputs],
            fetch=[definition.outputs[name].name for name in self._outputs],
        )
        # Private, but the public `make_callable` works its feeds out again on every call, which
        # takes several times as long as the policy does.
        self._run = session._make_callable_from_options(options)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs for `arrays`, which must already have the inputs' types and shapes."""
        outputs = self._run(*(arrays[name] for name in self.inputs))
        return dict(zip(self._outputs, outputs, strict=True))


class Model:
    """One version, loaded on the CPU and warmed up, so that its first call is as quick as any."""

    def __init__(self, version: Path) -> None:
        self.description = read_description(version)
        # Operations run on the caller's thread: handing such small ones to a pool costs more.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        try:
            with session.graph.as_default(), deprecation.silence():
                meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(version))
            self.signatures = {
                name: Signature(session, meta_graph.signature_def[name])
                for name in (DEFAULT_SIGNATURE, "initial_state")
            }
            self._warm_up()
            _check_weights(version)
        except Exception as error:  # Each kind of damage to the files raises a different type.
            reason = str(error).strip().partition("\n")[0]
            raise UsageError(f"Cannot load the model in {version}: {reason}") from error

    def _warm_up(self) -> None:
        for signature in self.signatures.values():
            signature({name: _one_row(spec) for name, spec in signature.inputs.items()})


def _spec_of(info: Any) -> TensorSpec:
    shape = tuple(tf.TensorShape(info.tensor_shape).as_list())
    return TensorSpec(np.dtype(tf.as_dtype(info.dtype).as_numpy_dtype), shape)


def _one_row(spec: TensorSpec) -> np.ndarray:
    """Zeros, at the start of an episode."""
    shape = [1 if size is None else size for size in spec.shape]
    return np.full(shape, spec.dtype == bool, spec.dtype)


def _check_weights(version: Path) -> None:
    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    for name, dtype in reader.get_variable_to_dtype_map().items():
        if dtype.is_floating and np.isnan(reader.get_tensor(name)).any():
            raise ValueError("its weights hold NaN.")
