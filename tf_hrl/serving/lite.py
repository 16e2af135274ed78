"""Converts an exported model to TensorFlow Lite."""

import re
from pathlib import Path

import tensorflow as tf

from tf_hrl.core.errors import UsageError

TFLITE_FILE = "policy.tflite"


def write_tflite(model_dir: Path) -> None:
    """Adds a model of built-in operations, with both signatures, to a SavedModel's folder."""
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(model_dir), signature_keys=["serving_default", "initial_state"]
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        (model_dir / TFLITE_FILE).write_bytes(converter.convert())
    except Exception as error:  # The converter's own error has no public name.
        operations = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
        if not operations:
            raise
        raise UsageError(
            f"The policy uses {', '.join(operations)}, for which TensorFlow Lite has no built-in "
            "operation. Replace that in your agent, filter or skill, or export without --tflite."
        ) from None
