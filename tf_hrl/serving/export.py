"""Writes a hierarchy as one SavedModel."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import tensorflow as tf

import tf_hrl
from tf_hrl.core.spaces import leaves, left_out
from tf_hrl.envs.masks import choice_counts
from tf_hrl.serving import description, guards, versions
from tf_hrl.serving.lite import write_tflite

if TYPE_CHECKING:
    from tf_hrl.hierarchy import Policy


def export_policy(policy: "Policy", policy_dir: str | Path, tflite: bool = False) -> Path:
    """Exports `policy` as the next version in `policy_dir` and returns that version's folder.

    The version appears whole or not at all. With `tflite` it also holds `policy.tflite`.
    """
    # TensorFlow writes into a scratch folder, since it misreads some legal names of folders.
    with versions.staging_folder(Path(policy_dir)) as staging, TemporaryDirectory() as scratch:
        with _writing_to(Path(scratch).parent):
            model = _save(policy, Path(scratch))
            if tflite:
                write_tflite(model)
        with _writing_to(staging.parent):
            for path in sorted(model.rglob("*")):
                copy = staging / path.relative_to(model)
                copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
            return versions.publish(staging)


def trace_step(policy: "Policy") -> Any:
    """The signature `serving_default`, as a concrete function of the policy's live variables."""

    @tf.function(autograph=False)
    def step(is_first: tf.Tensor, state: tf.Tensor, **observation: tf.Tensor) -> dict:
        checks = [guards.check_shapes({"is_first": is_first, "state": state} | observation)]
        if name := policy.mask_name:
            choices = choice_counts(policy.action_space)
            checks.append(guards.check_mask(name, observation[name], choices))
        with tf.control_dependencies(checks):
            inputs = tf.nest.map_structure(tf.identity, (observation, is_first, state))
        return policy.step(*inputs)

    return step.get_concrete_function(**_input_specs(policy))


def _save(policy: "Policy", scratch: Path) -> Path:
    step = trace_step(policy)
    signatures = {"serving_default": step, "initial_state": _trace_initial_state(policy)}
    asset, model = scratch / description.FILE_NAME, scratch / "model"
    asset.write_text(json.dumps(describe_step(policy, step), indent=2) + "\n")
    root = tf.Module()
    root.description = tf.saved_model.Asset(asset)
    # tf.Module does not see Keras variables, so list those that the trace read.
    root.weights = list(step.variables)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(model), signatures, options)
    return model


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    """Makes every failed write an OSError that names `folder`. TensorFlow gives only the text."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error
    except tf.errors.OpError as error:
        for code in errno.errorcode:
            if re.search(rf"[;:] {re.escape(os.strerror(code))}", error.message):
                raise OSError(code, os.strerror(code), str(folder)) from error
        raise


def _trace_initial_state(policy: "Policy") -> Any:
    @tf.function(autograph=False)
    def initial_state(batch_size: tf.Tensor) -> dict:
        return {"state": tf.zeros([batch_size, policy.state_size])}

    return initial_state.get_concrete_function(tf.TensorSpec([], tf.int32, "batch_size"))


def _input_specs(policy: "Policy") -> dict[str, tf.TensorSpec]:
    specs = {
        name: tf.TensorSpec([None, *row.shape], row.dtype, name)
        for name, row in policy.observation_spec.items()
    }
    specs["is_first"] = tf.TensorSpec([None], tf.bool, "is_first")
    specs["state"] = tf.TensorSpec([None, policy.state_size], tf.float32, "state")
    return specs


def describe_step(policy: "Policy", step: Any) -> dict[str, Any]:
    """The model's JSON asset, given the result of `trace_step`."""
    inputs = {name: _describe_tensor(spec) for name, spec in _input_specs(policy).items()}
    for name, leaf in leaves(policy.observation_space).items():
        inputs[name]["path"] = list(map(description.key_to_json, leaf.path))
    mask = {"input": policy.mask_name, "choices": choice_counts(policy.action_space)}
    return {
        "format_version": description.FORMAT_VERSION,
        "tf_hrl_version": tf_hrl.__version__,
        "inputs": inputs,
        "outputs": {name: _describe_tensor(out) for name, out in step.structured_outputs.items()},
        "observation_space": description.space_to_json(policy.observation_space),
        "action_space": description.space_to_json(policy.action_space),
        "action_mask": mask if policy.mask_name else None,
        "left_out": list(left_out(policy.observation_space)),
        "notes": list(policy.notes),
    }


def _describe_tensor(tensor: tf.Tensor | tf.TensorSpec) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}
