"""An exported model in a session, which is how TensorFlow Serving runs it.

A session call has a fraction of the overhead of a restored `tf.function`, and that overhead is
nearly all the time that a small policy takes.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.description import read_description
from tf_hrl.serving.guards import failed_check
from tf_hrl.serving.paths import plainly_named
from tf_hrl.serving.private import session_callable
from tf_hrl.serving.tensors import TensorSpec
from tf_hrl.serving.versions import MODEL_FILE

DEFAULT_SIGNATURE = "serving_default"


class Signature:
    """One entry point of a model. Threads may call it at the same time."""

    def __init__(self, session: tf.compat.v1.Session, definition: Any) -> None:
        self.definition = definition
        self.inputs = {name: _spec_of(info) for name, info in sorted(definition.inputs.items())}
        self._outputs = sorted(definition.outputs)
        feeds = [definition.inputs[name].name for name in self.inputs]
        fetches = [definition.outputs[name].name for name in self._outputs]
        self._run = session_callable(session, feeds, fetches)

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs for `arrays`, which must already have the inputs' types and shapes."""
        try:
            outputs = self._run(*(arrays[name] for name in self.inputs))
        except tf.errors.InvalidArgumentError as error:
            if problem := failed_check(error):
                raise UsageError(problem) from None
            raise
        return dict(zip(self._outputs, outputs, strict=True))


class Model:
    """One version, loaded on the CPU and warmed up, so that its first call is as quick as any."""

    def __init__(self, version: Path) -> None:
        self.description = read_description(version)
        # Operations run on the caller's thread: handing such small ones to a pool costs more.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with plainly_named(version) as path:
            with _reading(version, "variables"):
                has_nan = _weights_hold_nan(path)
            if has_nan:
                raise UsageError(f"Cannot load the model in {version}: its weights hold NaN.")
            with _reading(version, MODEL_FILE), session.graph.as_default():
                meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
                self.signatures = {
                    name: Signature(session, meta_graph.signature_def[name])
                    for name in (DEFAULT_SIGNATURE, "initial_state")
                }
                self._warm_up()

    def _warm_up(self) -> None:
        mask_name = (self.description["action_mask"] or {}).get("input")
        for signature in self.signatures.values():
            signature(
                {name: _one_row(x, name == mask_name) for name, x in signature.inputs.items()}
            )


def load_step(version: Path) -> Any:
    """The signature `serving_default` as a function that another graph can call."""
    with plainly_named(version) as path:
        model = tf.saved_model.load(path)
    step = model.signatures[DEFAULT_SIGNATURE]
    step.model = model  # A signature holds its variables only weakly.
    return step


@contextmanager
def _reading(version: Path, part: str) -> Iterator[None]:
    """Gives a failure in one line, and leaves out the notice that sessions are deprecated."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    tf.get_logger().addFilter(is_error)
    try:
        yield
    except Exception as error:  # Each kind of damage to the files raises a different type.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"Cannot load the model in {version}: {part} is missing, cut short or damaged "
            f"({reason}). Let the copy finish, or export the policy again."
        ) from error
    finally:
        tf.get_logger().removeFilter(is_error)


def _spec_of(info: Any) -> TensorSpec:
    shape = tuple(tf.TensorShape(info.tensor_shape).as_list())
    return TensorSpec(np.dtype(tf.as_dtype(info.dtype).as_numpy_dtype), shape)


def _one_row(spec: TensorSpec, is_mask: bool) -> np.ndarray:
    """Zeros, at the start of an episode, with every action allowed."""
    shape = [1 if size is None else size for size in spec.shape]
    return np.full(shape, is_mask or spec.dtype == bool, spec.dtype)


def _weights_hold_nan(path: str) -> bool:
    reader = tf.train.load_checkpoint(f"{path}/variables/variables")
    weights = [np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_dtype_map()]
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in weights)
