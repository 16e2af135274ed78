"""An exported model in a session, which is how TensorFlow Serving runs it.

A session call has a fraction of the overhead of a restored `tf.function`, and that overhead is
nearly all the time that a small policy takes.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.description import read_description
from tf_hrl.serving.tensors import TensorSpec, input_specs
from tf_hrl.serving.versions import MODEL_FILE, plainly_named

DEFAULT_SIGNATURE = "serving_default"

_FAILED_CHECK = re.compile(r"assertion failed: \[tf_hrl: (.*?)\] \[([^\]]*)\]")
# An operation that keeps state must be of a known kind. Some that keep none still reach outside.
_HARMLESS = re.compile(
    r"Variable|VarHandle|VarIsInit|^Resource|Assert|If$|While$|Case$|PartitionedCall|Random|"
    r"TruncatedNormal|Multinomial|^Rng|^Stateful|HashTable|LookupTable|^RestoreV2$|^PrintV2$"
)
_REACHES_OUTSIDE = re.compile(
    r"(?<!Sharded)File|^Save|Checkpoints|Debug|Dataset|Reader|ImmutableConst|PyFunc|Rpc|Remote|"
    r"XlaCallModule"
)


class Signature:
    """One entry point of a model. Threads may call it at the same time."""

    def __init__(
        self, session: tf.compat.v1.Session, definition: Any, specs: Mapping[str, TensorSpec]
    ) -> None:
        self.definition, self.inputs = definition, specs
        self._outputs = sorted(definition.outputs)
        feeds = [definition.inputs[name].name for name in self.inputs]
        fetches = [definition.outputs[name].name for name in self._outputs]
        # The public call works its feeds out again each time, which takes longer than a policy.
        self._run = session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The outputs for `arrays`, which must already have the inputs' types and shapes."""
        with explaining_checks():
            outputs = self._run(*(arrays[name] for name in self.inputs))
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
            refuse_side_effects(version)
            specs = {
                DEFAULT_SIGNATURE: input_specs(self.description),
                "initial_state": {"batch_size": TensorSpec(np.dtype(np.int32), ())},
            }
            with _reading(version, MODEL_FILE), session.graph.as_default():
                meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
                self.signatures = {
                    name: Signature(session, meta_graph.signature_def[name], inputs)
                    for name, inputs in specs.items()
                }
                self._warm_up()

    def _warm_up(self) -> None:
        mask_name = (self.description["action_mask"] or {}).get("input")
        for signature in self.signatures.values():
            with suppress(UsageError):  # No skill need be able to start at an observation of zeros.
                signature({n: _one_row(x, n == mask_name) for n, x in signature.inputs.items()})


def load_step(version: Path) -> Any:
    """The signature `serving_default` as a function that another graph can call."""
    refuse_side_effects(version)
    with plainly_named(version) as path:
        model = tf.saved_model.load(path)
    step = model.signatures[DEFAULT_SIGNATURE]
    step.model = model  # A signature holds its variables only weakly.
    return step


def refuse_side_effects(folder: Path) -> None:
    """Refuses a SavedModel that could read or write files, or call Python, as it loads or acts."""
    if found := side_effects_of(folder):
        raise UsageError(
            f"The model in {folder} is not loaded, since it has operations that could reach "
            f"outside it: {found}. A policy only computes. If it is your own, take them out of "
            "your agent, filter or skill, and export it again."
        )


def side_effects_of(folder: Path) -> str:
    """Lists a SavedModel's operations that could reach outside it."""
    with _reading(folder, MODEL_FILE):
        model, registry = SavedModel.FromString((folder / MODEL_FILE).read_bytes()), tf.Graph()
        found = {
            node.op
            for meta_graph in model.meta_graphs
            for node in _nodes_that_can_run(meta_graph)
            if _REACHES_OUTSIDE.search(node.op)
            or (registry.op_def_for_type(node.op).is_stateful and not _HARMLESS.search(node.op))
            or (node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file"))
        }
    return ", ".join(sorted(found))


def _nodes_that_can_run(meta_graph: Any) -> Iterator[Any]:
    """All nodes and the functions that they name, but for a saver that nothing refers to."""
    graph, saver = meta_graph.graph_def, meta_graph.saver_def
    used = [saver.restore_op_name, *(name for node in graph.node for name in node.input)]
    used += [name for x in meta_graph.collection_def.values() for name in x.node_list.value]
    for output in (x for each in meta_graph.signature_def.values() for x in each.outputs.values()):
        used += re.findall(r'"(.*)"', str(output))
    saving = saver.save_tensor_name.partition(":")[0]
    is_used = saving in {name.lstrip("^").partition(":")[0] for name in used}
    pending = [node for node in graph.node if is_used or node.name != saving]
    functions: dict[str, list[Any]] = {}
    for function in graph.library.function:
        functions.setdefault(function.signature.name, []).extend(function.node_def)
    names = set(functions)

    def visit(called: Iterable[str]) -> None:
        pending.extend(node for name in called for node in functions.pop(name, ()))

    objects = meta_graph.object_graph_def
    visit(objects.concrete_functions)
    for each in objects.nodes:
        visit(
            [*each.function.concrete_functions, each.bare_concrete_function.concrete_function_name]
        )
    while pending:
        node = pending.pop()
        visit([node.op, *(name for x in node.attr.values() for name in _called_by(x))])
        if node.op not in names or _REACHES_OUTSIDE.search(node.op):
            yield node


def _called_by(attribute: Any) -> Iterator[str]:
    for function in (attribute.func, *attribute.list.func):
        yield function.name
        for inner in function.attr.values():
            yield from _called_by(inner)


@contextmanager
def explaining_checks() -> Iterator[None]:
    """Raises the failure of one of the graph's own checks as a UsageError."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := _FAILED_CHECK.search(error.message):
            raise UsageError(f"{found[1]} {found[2]}.") from None
        raise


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


def _one_row(spec: TensorSpec, is_mask: bool) -> np.ndarray:
    """Zeros, at the start of an episode, with every action allowed."""
    shape = [1 if size is None else size for size in spec.shape]
    return np.full(shape, is_mask or spec.dtype == bool, spec.dtype)


def _weights_hold_nan(path: str) -> bool:
    reader = tf.train.load_checkpoint(f"{path}/variables/variables")
    weights = [np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_dtype_map()]
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in weights)
