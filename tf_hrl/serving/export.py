"""Writes a hierarchy as one SavedModel."""

import errno
import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensorflow as tf

import tf_hrl
from tf_hrl.core.spaces import leaves
from tf_hrl.serving import description, versions
from tf_hrl.serving.lite import write_tflite

if TYPE_CHECKING:
    from tf_hrl.hierarchy import Policy


def export_policy(policy: "Policy", policy_dir: str | Path, tflite: bool = False) -> Path:
    """Exports `policy` as the next version in `policy_dir` and returns that version's folder.

    The version appears whole or not at all. With `tflite` it also holds `policy.tflite`.
    """
    step = trace_step(policy)
    signatures = {"serving_default": step, "initial_state": _trace_initial_state(policy)}
    with versions.staging_folder(Path(policy_dir)) as staging:
        with tempfile.TemporaryDirectory() as scratch:
            asset = Path(scratch, description.FILE_NAME)
            asset.write_text(json.dumps(_describe(policy, step), indent=2) + "\n")
            root = tf.Module()
            root.description = tf.saved_model.Asset(asset)
            # tf.Module does not see Keras variables, so list those that the trace read.
            root.weights = list(step.variables)
            _save(root, signatures, staging)
        if tflite:
            write_tflite(staging)
        return versions.publish(staging)


def trace_step(policy: "Policy") -> Any:
    """The signature `serving_default`, as a concrete function of the policy's live variables."""

    @tf.function(autograph=False)
    def step(is_first: tf.Tensor, state: tf.Tensor, **observation: tf.Tensor) -> dict:
        return policy.step(observation, is_first, state)

    return step.get_concrete_function(**_input_specs(policy))


def _save(root: tf.Module, signatures: dict[str, Any], folder: Path) -> None:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(root, str(folder), signatures, options)
    except tf.errors.ResourceExhaustedError as error:  # TensorFlow's name for a full disk
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parent)) from error


def _trace_initial_state(policy: "Policy") -> Any:
    @tf.function(autograph=False)
    def initial_state(batch_size: tf.Tensor) -> dict:
        return {"state": tf.zeros([batch_size, policy.state_size])}

    return initial_state.get_concrete_function(tf.TensorSpec([], tf.int32, "batch_size"))


def _input_specs(policy: "Policy") -> dict[str, tf.TensorSpec]:
    specs = {
        name: tf.TensorSpec([None, *leaf.shape], leaf.dtype, name)
        for name, leaf in leaves(policy.observation_space).items()
    }
    specs["is_first"] = tf.TensorSpec([None], tf.bool, "is_first")
    specs["state"] = tf.TensorSpec([None, policy.state_size], tf.float32, "state")
    return specs


def _describe(policy: "Policy", step: Any) -> dict[str, Any]:
    inputs = {name: _describe_tensor(spec) for name, spec in _input_specs(policy).items()}
    for name, leaf in leaves(policy.observation_space).items():
        inputs[name]["path"] = list(leaf.path)
    return {
        "format_version": description.FORMAT_VERSION,
        "tf_hrl_version": tf_hrl.__version__,
        "inputs": inputs,
        "outputs": {name: _describe_tensor(out) for name, out in step.structured_outputs.items()},
        "observation_space": description.space_to_json(policy.observation_space),
        "action_space": description.space_to_json(policy.action_space),
        "notes": list(policy.notes),
    }


def _describe_tensor(tensor: tf.Tensor | tf.TensorSpec) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}
