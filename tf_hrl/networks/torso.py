"""Torsos: a Keras layer as the first part of an agent's network, and one for pictures."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.tensors import as_float, compiled, flatten_rows
from tf_hrl.core.transitions import FeatureEntry, Features
from tf_hrl.networks.encoder import Encoder, join_entries, split_entries
from tf_hrl.networks.network import check_keras_layer
from tf_hrl.xla.keras_layers import repair_layers

TorsoFactory = Callable[[], keras.Layer]


class TorsoEncoder(Float32Layer):
    """Joins the output of a user's layer with the directive and the entries that it is not given.

    `entries` are those of `example`. Messages name the factory as `setting`.
    """

    def __init__(
        self,
        factory: TorsoFactory,
        example: Features,
        entries: Sequence[FeatureEntry],
        setting: str,
    ) -> None:
        super().__init__()
        self.torso, self._setting = _make(factory, setting), setting
        given, self._as_inputs = _inputs_of(self.torso, entries, setting)
        others = [entry for entry in entries if entry.is_directive or entry not in given]
        self._split = lambda features: split_entries(features, entries)
        self._others = lambda arrays: join_entries(arrays, others)
        arrays = self._split(example)
        self.others = Encoder(self._others(arrays)) if others else None
        self._example_inputs = lambda: self._as_inputs(arrays)
        self._try_torso()

    def call(self, features: Features, training: bool = False) -> tf.Tensor:
        arrays = self._split(features)
        # Said outright, since Keras's image augmentations default to training.
        outputs = self.torso(self._as_inputs(arrays), training=training)
        parts = [flatten_rows(x) for x in tf.nest.flatten(outputs)]
        if self.others is not None:
            parts.append(self.others(self._others(arrays)))
        return tf.concat(parts, axis=1)

    def check_compiles(self) -> None:
        """Refuses a torso that XLA cannot compile, in inference or in training."""

        def use(inputs: Any) -> Any:
            with keras.StatelessScope(), tf.GradientTape() as tape:
                outputs = [self.torso(inputs, training=mode) for mode in (False, True)]
            return outputs, tape.gradient(outputs, [x.value for x in self.torso.trainable_weights])

        try:
            compiled(use).experimental_get_compiler_ir(self._example_inputs())(stage="hlo")
        except Exception as error:  # Tracing the user's code can raise anything.
            raise UsageError(
                f"XLA cannot compile {self._describe_failure(str(error))} of {self._setting}. "
                "Write it with Keras or TensorFlow operations on fixed shapes, move that step "
                "into a wrapper of the environment, or train without compiling: --eager, or "
                "TaskParameters.eager = True."
            ) from error

    def _try_torso(self) -> None:
        inputs = self._example_inputs()
        try:
            self.torso(inputs, training=False)
        except (ValueError, TypeError, KeyError, tf.errors.InvalidArgumentError) as error:
            shapes = keras.tree.map_structure(lambda x: (None, *x.shape[1:]), inputs)
            raise UsageError(
                f"{self._setting} gave a layer that fails on inputs of shape {shapes}: "
                f"{_reason(str(error))}"
            ) from error

    def _describe_failure(self, message: str) -> str:
        """XLA names the operation within its layers' scopes. Keras names the class it called."""
        if node := re.search(r"\{\{node (\S+)/([^/\s]+)\}\}", message):
            return f"the operation {node[2]} in the layer {node[1]!r}"
        classes = re.findall(r"when calling (\w+)\.call", message)
        return f"the layer {classes[-1] if classes else self.torso.name} ({_reason(message)})"


def _make(factory: Any, setting: str) -> keras.Layer:
    if isinstance(factory, keras.Layer) or not callable(factory):
        raise UsageError(
            f"{setting} must be a function that returns a Keras layer, since each network needs "
            f"its own, not {factory!r}. In gin, write the reference without ()."
        )
    check_keras_layer(layer := factory(), f"{setting} must return")
    repair_layers(layer)
    return layer


def _inputs_of(
    torso: keras.Layer, entries: Sequence[FeatureEntry], setting: str
) -> tuple[list[FeatureEntry], Callable[[Mapping[FeatureEntry, tf.Tensor]], Any]]:
    """The entries that `torso` is given, and the function that makes its argument of them."""
    by_name = {entry.name: entry for entry in entries}
    observed = [entry for entry in entries if not entry.is_directive] or list(entries)
    declared = getattr(torso, "input", None) if isinstance(torso, keras.Model) else None
    is_own_class = not type(torso).__module__.startswith(("keras.", "tf_hrl.networks."))
    names: Any
    if isinstance(declared, Mapping):
        names = {name: name for name in declared}
    elif isinstance(declared, list | tuple) and len(declared) > 1:
        names = [x.name for x in declared]
    elif is_own_class and [entry.name for entry in observed] != ["observation"]:
        names = {name: name for name in by_name}
    elif len(single := [entry for entry in observed if entry.is_image] or observed) == 1:
        names = single[0].name
    elif single[0].is_image:
        raise UsageError(
            f"{setting} gave a layer with one input, but the observation has the images "
            f"{[entry.name for entry in single]}. Return a keras.Model with a dict of inputs."
        )
    else:
        return observed, lambda arrays: join_entries(arrays, observed).vector
    if unknown := [name for name in tf.nest.flatten(names) if name not in by_name]:
        offered = ", ".join(f"{entry.name!r} of shape {entry.shape}" for entry in entries)
        raise UsageError(
            f"{setting} gave a model with the input {unknown[0]!r}, but it can have only {offered}."
        )
    return [by_name[name] for name in tf.nest.flatten(names)], lambda arrays: tf.nest.map_structure(
        lambda name: as_float(arrays[by_name[name]]), names
    )


def _reason(message: str) -> str:
    """The cause within an error's message, which Keras sets in bold."""
    bold = re.search(r"\x1b\[1m(.*?)\x1b\[0m", message, re.DOTALL)
    return (bold[1] if bold else message).strip().partition("\n")[0]


_LEAST_MASS = 0.01  # so that an empty map gives the picture's centre


class Keypoints(Float32Layer):
    """The centres of mass of `count` maps, each a learned ReLU of a pixel's colour: [B, 2 * count].

    It is the spatial softmax (Finn et al., 2016) without its convolutions, and so is cheap enough
    for a CPU. It suits a fixed camera, and objects that differ in colour.
    """

    def __init__(self, count: int = 12) -> None:
        super().__init__()
        self.count = check_count("Keypoints.count", count)

    def build(self, input_shape: Sequence[int]) -> None:
        if len(input_shape) != 4:
            raise UsageError("Keypoints needs a picture as the observation, or as one entry of it.")
        height, width, channels = input_shape[1:]
        self.kernel = self.add_weight((channels, self.count), "glorot_uniform")
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(1, -1, height))
        self._moments: Any = np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(np.float32)

    def call(self, picture: tf.Tensor) -> tf.Tensor:
        pixels = self._moments.shape[1]
        # A channel at a time, since XLA is slow at products over so short an axis.
        channels = tf.unstack(tf.reshape(picture / 255, [-1, 1, pixels, picture.shape[3]]), axis=3)
        maps = tf.nn.relu(sum(x * self.kernel.value[i, :, None] for i, x in enumerate(channels)))
        sums = tf.matmul(tf.reshape(maps, [-1, pixels]), self._moments, transpose_b=True)
        return tf.reshape(sums[:, :2] / (sums[:, 2:] + _LEAST_MASS), [-1, 2 * self.count])
