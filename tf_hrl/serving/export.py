"""Writes a hierarchy as one SavedModel."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tensorflow as tf

import tf_hrl
from tf_hrl.core.actions import nested_space
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, leaves, left_out
from tf_hrl.envs.controllers import Controller
from tf_hrl.envs.masks import choice_counts
from tf_hrl.hierarchy.policy import IS_STUCK, Policy
from tf_hrl.serving import description, versions
from tf_hrl.serving.model import side_effects_of

TFLITE_FILE = "policy.tflite"
_NONE_MAY_START = "The manager has to choose, and no skill may start in row"


def export_policy(policy: Policy, policy_dir: str | Path, tflite: bool = False) -> Path:
    """Exports `policy` as the next version in `policy_dir` and returns that version's folder.

    The version appears whole or not at all. With `tflite` it also holds `policy.tflite`.
    """
    # TensorFlow writes into a scratch folder, since it misreads some legal names of folders.
    with versions.staging_folder(Path(policy_dir)) as staging, TemporaryDirectory() as scratch:
        with _writing_to(Path(scratch).parent):
            model = _save(policy, Path(scratch))
            if found := side_effects_of(model):
                raise UsageError(
                    f"The policy is not exported, since no other process could load {found}. Take "
                    "such calls out of your agent, filter or skill. For Python, use a Controller."
                )
            if tflite:
                _write_tflite(model)
        with _writing_to(staging.parent):
            for path in sorted(model.rglob("*")):
                copy = staging / path.relative_to(model)
                copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
            return versions.publish(staging)


def trace_step(policy: Policy, tag: int | None = None) -> Any:
    """Traces the signature `serving_default`, as a function of the policy's live variables.

    With a `tag`, the state has one more column, which holds it. The graph checks its own inputs,
    since TensorFlow Serving checks only their names and types.
    """

    @tf.function(autograph=False)
    def step(is_first: tf.Tensor, state: tf.Tensor, **observation: tf.Tensor) -> dict:
        checks = [_check_shapes({"is_first": is_first, "state": state} | observation)]
        with tf.control_dependencies(checks):
            if name := policy.mask_name:
                choices = choice_counts(policy.action_space)
                checks.append(_check_mask(name, observation[name], choices))
            if tag:
                checks.append(_check_tag(state, is_first, tag))
        with tf.control_dependencies(checks):
            inputs = (observation, is_first, state[:, : policy.state_size])
            inputs = tf.nest.map_structure(tf.identity, inputs)
        outputs = policy.step(*inputs)
        if IS_STUCK in outputs:
            with tf.control_dependencies([_check_rows(~outputs.pop(IS_STUCK), _NONE_MAY_START)]):
                outputs = tf.nest.map_structure(tf.identity, outputs)
        if tag:
            outputs["state"] = tf.pad(outputs["state"], [[0, 0], [0, 1]], constant_values=tag)
        return outputs

    return step.get_concrete_function(**_input_specs(policy, tag))


def _tag_of(policy: Policy) -> int:
    """A number that follows from the weights, and that float32 holds exactly."""
    digest = hashlib.sha256(str(policy.state_size).encode())
    for variable in trace_step(policy).variables:
        digest.update(np.asarray(variable).tobytes())
    return 2**23 + int.from_bytes(digest.digest()) % 2**23


def _save(policy: Policy, scratch: Path) -> Path:
    tag = _tag_of(policy) if policy.has_state else None
    step = trace_step(policy, tag)
    start = _trace_initial_state(step.structured_outputs["state"].shape[1])
    signatures = {"serving_default": step, "initial_state": start}
    asset, model = scratch / description.FILE_NAME, scratch / "model"
    asset.write_text(json.dumps(describe_step(policy, step, tag), indent=2) + "\n")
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


def _trace_initial_state(width: int) -> Any:
    @tf.function(autograph=False)
    def initial_state(batch_size: tf.Tensor) -> dict:
        return {"state": tf.zeros([batch_size, width])}

    return initial_state.get_concrete_function(tf.TensorSpec([], tf.int32, "batch_size"))


def _input_specs(policy: Policy, tag: int | None) -> dict[str, tf.TensorSpec]:
    specs = {
        name: tf.TensorSpec([None, *row.shape], row.dtype, name)
        for name, row in policy.observation_spec.items()
    }
    specs["is_first"] = tf.TensorSpec([None], tf.bool, "is_first")
    specs["state"] = tf.TensorSpec([None, policy.state_size + bool(tag)], tf.float32, "state")
    return specs


def describe_step(policy: Policy, step: Any, tag: int | None = None) -> dict[str, Any]:
    """The model's JSON asset, given the result of `trace_step`."""
    inputs = {name: _describe_tensor(spec) for name, spec in _input_specs(policy, tag).items()}
    for name, leaf in leaves(policy.observation_space).items():
        inputs[name]["path"] = list(map(description.key_to_json, leaf.path))
        if policy.environment.get("reading_version", 0) >= 3 and np.isinf(bounds(leaf.space)).any():
            inputs[name]["may_be_infinite"] = True
    mask = {"input": policy.mask_name, "choices": choice_counts(policy.action_space)}
    return {
        "format_version": description.FORMAT_VERSION,
        "tf_hrl_version": tf_hrl.__version__,
        "inputs": inputs,
        "outputs": {name: _describe_tensor(out) for name, out in step.structured_outputs.items()},
        "observation_space": description.space_to_json(policy.observation_space),
        "action_space": description.space_to_json(nested_space(policy.action_space)),
        "directive_names": policy.directive_names,
        "controllers": [x and _describe_controller(x) for x in policy.controllers],
        "events": [[name, x if isinstance(x, str) else None] for name, x in policy.events.items()],
        "action_mask": mask if policy.mask_name else None,
        "has_state": policy.has_state,
        "state_tag": tag,
        "environment": policy.environment,
        "left_out": list(left_out(policy.observation_space)),
        "notes": list(policy.notes),
    }


def _describe_controller(controller: Controller) -> dict[str, Any]:
    space = controller.arguments
    arguments = None if space is None else description.space_to_json(space)
    return {"name": controller.name, "arguments": arguments}


def _describe_tensor(tensor: tf.Tensor | tf.TensorSpec) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}


def _write_tflite(model_dir: Path) -> None:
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
            "operation. Replace that in your agent, filter or skill, or export without TFLite."
        ) from None


def _check_shapes(inputs: Mapping[str, tf.Tensor]) -> tf.Operation:
    """Fails unless the inputs have their declared shapes and equally many rows."""
    declared = [size for x in inputs.values() for size in x.shape]
    is_rows = tf.constant([int(size is None) for size in declared])
    actual = tf.concat([tf.shape(x) for x in inputs.values()], 0)
    expected = tf.constant([size or 0 for size in declared]) + is_rows * actual[0]
    shapes = ", ".join(f"{name} {x.shape}".replace("None", "rows") for name, x in inputs.items())
    message = f"tf_hrl: The shapes must be {shapes}. End to end, they are"
    return tf.Assert(tf.reduce_all(actual == expected), [message, actual], len(declared))


def _check_tag(state: tf.Tensor, is_first: tf.Tensor, tag: int) -> tf.Operation:
    """Fails if a row goes on from a state that is neither zeros nor this model's own."""
    fits = is_first | (state[:, -1] == tag) | tf.reduce_all(state == 0, axis=1)
    return _check_rows(
        fits,
        "Only the version that gave a state can go on from it. Name that version, or start an "
        "episode with is_first. The state of another is in row",
    )


def _check_mask(name: str, mask: tf.Tensor, choices: Sequence[int]) -> tf.Operation:
    """Fails if a row's mask allows no action."""
    message = f"{name} must allow an action, and allows none in row"
    return _check_rows(~has_no_action(mask, choices), message)


def _check_rows(fits: tf.Tensor, message: str) -> tf.Operation:
    row = tf.argmin(tf.cast(fits, tf.int32), output_type=tf.int32)
    return tf.Assert(tf.reduce_all(fits), [f"tf_hrl: {message}", row])


def has_no_action(mask: tf.Tensor, choices: Sequence[int]) -> tf.Tensor:
    """Whether each row's mask leaves some element of the action without a choice."""
    flags = tf.reshape(tf.cast(mask, tf.float32), [-1, sum(choices)]) != 0
    allowed = [tf.reduce_any(element, axis=1) for element in tf.split(flags, list(choices), 1)]
    return ~tf.reduce_all(allowed, axis=0)
