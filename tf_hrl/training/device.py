"""Chooses the device."""

import re
from contextlib import suppress

import tensorflow as tf

from tf_hrl.core.errors import UsageError


def prepare_devices(wanted: str) -> tuple[str | None, int]:
    """Makes the settings that must come before TensorFlow starts. Returns the kind and index."""
    match = re.fullmatch(r"auto|(cpu|gpu)(?::(\d+))?", wanted.lower())
    if match is None:
        raise UsageError(f"The device must be auto, cpu, gpu or gpu:N, not {wanted!r}.")
    for gpu in tf.config.get_visible_devices("GPU"):
        with suppress(RuntimeError, ValueError):  # already in use, or set up by the user
            tf.config.experimental.set_memory_growth(gpu, True)
        # TF32 keeps 10 bits of a product's inputs, so the export would act otherwise on a CPU.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    return match[1], int(match[2] or 0)


def choose_device(wanted: str) -> str:
    """TensorFlow's name for 'auto', 'cpu', 'gpu' or 'gpu:N'."""
    kind, index = prepare_devices(wanted)
    # A plug-in's GPU, such as Apple's, is one that XLA cannot compile for.
    gpus = tf.config.list_logical_devices("GPU") if tf.test.is_built_with_gpu_support() else []
    kind = (kind or ("gpu" if gpus else "cpu")).upper()
    found = len(gpus if kind == "GPU" else tf.config.list_logical_devices("CPU"))
    if index >= found:
        raise UsageError(
            f"The device {wanted!r} is not there: TensorFlow sees {found} {kind}s that XLA can "
            "use. Set TaskParameters.device to 'cpu', or check the gpu extra and the driver."
        )
    return f"{kind}:{index}"
