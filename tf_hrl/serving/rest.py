"""The JSON bodies of TensorFlow Serving's REST API.

Reference: https://www.tensorflow.org/tfx/serving/api_rest
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.catalog import Version
from tf_hrl.serving.model import DEFAULT_SIGNATURE, Model, Signature
from tf_hrl.serving.tensors import TensorSpec, check_inputs, check_names

MODEL_NAME = "policy"


class Router:
    """Keeps each episode on the version that started it, if its requests name none.

    A state holds the tag of its model. The exports of earlier releases have no tag, so theirs go to
    the one such version that has started episodes.
    """

    def __init__(self) -> None:
        self._untagged: dict[int, int] = {}  # the width of state, by version

    def run(self, models: Mapping[int, Model], columns: dict[str, Any]) -> dict[str, list]:
        """Gives each row to its own of the `models`, which come newest first."""
        newest, rows = next(iter(models)), defaultdict(list)
        inputs = models[newest].signatures[DEFAULT_SIGNATURE].inputs
        check_names(inputs, columns)
        sizes = {len(x) if isinstance(x, list) else 0 for x in columns.values()}
        if len(sizes) > 1 or sizes == {0}:  # The model says what is wrong.
            return _run(models[newest].signatures[DEFAULT_SIGNATURE], columns)
        widths, states = set(map(_state_width, models.values())), columns["state"]
        for row, (is_first, state) in enumerate(zip(columns["is_first"], states, strict=True)):
            number, width = newest, len(state) if isinstance(state, list) else 0
            if width and is_first is False and any(state):
                number = self._owner(models, state) or newest
            elif width in widths and width != inputs["state"].shape[1]:
                states[row] = [0] * _state_width(models[newest])
            rows[number].append(row)
        answers: dict[int, dict[str, Any]] = {}
        for number, own in rows.items():
            model, part = models[number], {x: [columns[x][row] for row in own] for x in columns}
            outputs = _run(model.signatures[DEFAULT_SIGNATURE], part)
            answers |= zip(own, _as_rows(outputs), strict=True)
            if model.description["has_state"] and not model.description["state_tag"]:
                self._untagged = self._untagged | {number: _state_width(model)}
        shared = [name for name in answers[0] if all(name in x for x in answers.values())]
        return {name: [answers[row][name] for row in sorted(answers)] for name in shared}

    def _owner(self, models: Mapping[int, Model], state: list) -> int | None:
        tags = {
            n: x.description["state_tag"]
            for n, x in models.items()
            if _state_width(x) == len(state)
        }
        if tagged := [number for number, tag in tags.items() if tag and tag == state[-1]]:
            return tagged[0]
        started = [number for number, width in self._untagged.items() if width == len(state)]
        if len(started) > 1 or not set(started) <= models.keys():
            raise UsageError(
                f"This 'state' may be from the versions {started}, which are exports of an earlier "
                "release and do not mark theirs. Put /versions/N in the URL, or export them again."
            )
        return next(iter(started or [number for number, tag in tags.items() if not tag]), None)


def predict(
    models: Mapping[int, Model], router: Router | None, body: bytes, max_batch_size: int
) -> dict[str, Any]:
    """Answers a request in row form ("instances") or column form ("inputs"), in the same form.

    Without a `router`, the first of the `models` answers every row.
    """
    request, model = _parse(body), next(iter(models.values()))
    signature = _find_signature(model, request.get("signature_name", ""))
    in_rows = "instances" in request
    if in_rows == ("inputs" in request):
        raise UsageError("The request needs either 'instances' or 'inputs', and not both.")
    if in_rows:
        columns = _read_rows(signature.inputs, request["instances"])
    else:
        columns = _read_columns(signature.inputs, request["inputs"])
    _check_batch_size(columns, max_batch_size)
    if router and "state" in signature.inputs:
        outputs = router.run(models, columns)
    else:
        outputs = _run(signature, columns)

    if len(outputs) == 1:
        return {"predictions" if in_rows else "outputs": next(iter(outputs.values()))}
    return {"predictions": _as_rows(outputs)} if in_rows else {"outputs": outputs}


def status(versions: Mapping[int, Version]) -> dict[str, Any]:
    """A GetModelStatusResponse. As in any protobuf's JSON, 64-bit integers are text."""
    entries = [
        {
            "version": str(number),
            "state": "AVAILABLE" if version.model else "END",
            "status": {
                "error_code": "OK" if version.model else "UNKNOWN",
                "error_message": version.error,
            },
        }
        for number, version in versions.items()
    ]
    return {"model_version_status": entries}


def metadata(number: int, model: Model) -> dict[str, Any]:
    """A GetModelMetadataResponse."""
    as_json = partial(
        MessageToDict, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    definitions = {name: as_json(each.definition) for name, each in model.signatures.items()}
    return {
        "model_spec": {"name": MODEL_NAME, "signature_name": "", "version": str(number)},
        "metadata": {"signature_def": {"signature_def": definitions}},
    }


def _parse(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not valid JSON in UTF-8: {error}.") from None
    if not isinstance(request, dict):
        raise UsageError("The body must be a JSON object with 'instances' or 'inputs'.")
    return request


def _find_signature(model: Model, name: object) -> Signature:
    if not isinstance(name, str) or (name and name not in model.signatures):
        raise UsageError(
            f"'signature_name' must be one of {list(model.signatures)}, not {name!r:.80}."
        )
    return model.signatures[name or DEFAULT_SIGNATURE]


def _read_rows(specs: Mapping[str, TensorSpec], instances: object) -> dict[str, Any]:
    if "batch_size" in specs:
        raise UsageError("'batch_size' is one number, so send it under 'inputs', not 'instances'.")
    if not (isinstance(instances, list) and instances):
        raise UsageError("'instances' must be a list with at least one object.")
    for index, instance in enumerate(instances):
        if not isinstance(instance, dict):
            raise UsageError(f"instances[{index}] must be an object with the keys {list(specs)}.")
        try:
            check_names(specs, instance)
        except UsageError as error:
            raise UsageError(f"instances[{index}]: {error}") from None
    return {name: [instance[name] for instance in instances] for name in specs}


def _read_columns(specs: Mapping[str, TensorSpec], inputs: object) -> dict[str, Any]:
    if isinstance(inputs, dict):
        return inputs
    if len(specs) > 1:
        raise UsageError(f"'inputs' must be an object with the keys {list(specs)}.")
    return dict.fromkeys(specs, inputs)


def _check_batch_size(columns: Mapping[str, Any], limit: int) -> None:
    for name, column in columns.items():
        if isinstance(column, list) and len(column) > limit:
            raise UsageError(f"{name!r:.80} has {len(column)} rows, above the limit of {limit}.")
    size = columns.get("batch_size")
    if isinstance(size, int | float) and not 1 <= size <= limit:
        raise UsageError(f"'batch_size' must be from 1 to the limit of {limit}.")


def _state_width(model: Model) -> int:
    return model.description["inputs"]["state"]["shape"][1]


def _as_rows(columns: Mapping[str, list]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _run(signature: Signature, columns: Mapping[str, Any]) -> dict[str, list]:
    arrays = check_inputs(signature.inputs, columns)
    suspects = f"Check the range of {[name for name in arrays if name != 'is_first']}"
    try:
        outputs = signature(arrays)
    except tf.errors.InvalidArgumentError:
        raise UsageError(f"The model rejected the values. {suspects}.") from None
    for name, array in outputs.items():
        if not np.isfinite(array).all():
            raise UsageError(f"The values made the output {name!r} not finite. {suspects}.")
    return {name: array.tolist() for name, array in outputs.items()}
