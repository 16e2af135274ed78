"""DeepMimic's TensorFlow utilities, without sessions.

Whatever takes variables takes Keras or TensorFlow ones, and works eagerly, inside `tf.function`
and under XLA. docs/porting.md lists the departures from the original.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_hrl.core.checks import check_sizes
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import check_backend
from tf_hrl.core.resources import check_fits

__all__ = [
    "FCNet",
    "GetFlat",
    "SetFromFlat",
    "calc_bound_loss",
    "calc_logp_gaussian",
    "copy",
    "disable_gpu",
    "fc_net",
    "flat_grad",
    "intprod",
    "numel",
    "var_shape",
    "xavier_initializer",
]

Variable: TypeAlias = tf.Variable | keras.Variable
Activation = str | Callable[[tf.Tensor], tf.Tensor] | None

# Keras cannot load these tf.nn functions from a file, but has its own under the same names.
_TF_NAMES = ("elu", "gelu", "leaky_relu", "relu", "selu", "sigmoid", "softplus", "tanh")


@keras.saving.register_keras_serializable("tf_hrl", "XavierInitializer")
class _XavierInitializer(keras.initializers.Initializer):
    """Uniform on ±sqrt(6 / (fan_in + fan_out)), with new numbers on each use.

    One shared `GlorotUniform()` would give every kernel of a shape the same numbers.
    """

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> tf.Tensor:
        if len(shape) < 2:
            fans = 2 * intprod(shape)
        else:
            fans = intprod(shape[:-2]) * (shape[-2] + shape[-1])
        limit = math.sqrt(6 / max(fans, 2))
        return tf.random.uniform(shape, -limit, limit, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {}


xavier_initializer = _XavierInitializer()


def disable_gpu() -> None:
    """Hides every GPU from this process and its children. Warns if one is already in use."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
            "disable_gpu() came too late: TensorFlow already uses a GPU in this process. Call it "
            "before creating any tensor or variable.",
            RuntimeWarning,
            stacklevel=2,
        )


def var_shape(x: Any) -> list[int]:
    """The static shape of a tensor or variable, which must be fully known."""
    shape = tf.TensorShape(x.shape)
    if not shape.is_fully_defined():
        raise UsageError(f"The shape {shape} is not fully known. Use tf.shape(x) or tf.size(x).")
    return shape.as_list()


def intprod(x: Iterable[float]) -> int:
    """The product of the entries, truncated to an int; 1 if there are none."""
    return int(math.prod(x))


def numel(x: Any) -> int:
    """The number of elements of a tensor or variable, from its static shape."""
    return intprod(var_shape(x))


def calc_logp_gaussian(x_tf: Any, mean_tf: Any, std_tf: Any) -> tf.Tensor:
    """The log density of a diagonal Gaussian over the last axis: [..., D] -> [...].

    The arguments broadcast. `mean_tf=None` is a mean of zero, and `std_tf` is the standard
    deviation itself, not its logarithm.
    """
    x = _as_float(x_tf)
    std = _as_dtype(std_tf, x.dtype)
    deviation = x if mean_tf is None else x - _as_dtype(mean_tf, x.dtype)
    log_normaliser = tf.math.log(std) + 0.5 * math.log(2 * math.pi)
    return -tf.reduce_sum(0.5 * tf.square(deviation / std) + log_normaliser, axis=-1)


def calc_bound_loss(x_tf: Any, bound_min: Any, bound_max: Any) -> tf.Tensor:
    """Half the squared distance from the bounds, averaged over leading axes: [..., D] -> [].

    Bounds are scalars or vectors, and may be infinite.
    """
    x = _as_float(x_tf)
    below = tf.minimum(x - _as_dtype(bound_min, x.dtype), 0)
    above = tf.maximum(x - _as_dtype(bound_max, x.dtype), 0)
    return 0.5 * tf.reduce_mean(tf.reduce_sum(tf.square(below) + tf.square(above), axis=-1))


def flat_grad(
    loss: tf.Tensor | Callable[[], tf.Tensor],
    var_list: Iterable[Variable],
    grad_ys: Any = None,
    *,
    tape: tf.GradientTape | None = None,
) -> tf.Tensor:
    """The gradient of sum(grad_ys * loss) as one vector, laid out like `GetFlat`.

    Args:
        loss: A function without arguments that computes the loss. Or the loss itself, inside
            `tf.function` or together with `tape`.
        var_list: The variables. The loss must depend on each.
        grad_ys: Constant weights for the elements of the loss; ones by default.
        tape: The tape that recorded `loss`.
    """
    variables = _unwrap(var_list)
    if not variables:
        raise UsageError("flat_grad needs at least one variable, but var_list is empty.")
    if callable(loss):
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            loss = loss()
    elif tape is None and tf.executing_eagerly():
        raise UsageError(
            "flat_grad cannot differentiate a loss that is already computed. Pass a function that "
            "computes it, or the tf.GradientTape that recorded it as `tape`."
        )
    if grad_ys is not None:
        grad_ys = tf.broadcast_to(_as_dtype(grad_ys, loss.dtype), tf.shape(loss))
    differentiate = tf.gradients if tape is None else tape.gradient
    gradients = differentiate(loss, variables, grad_ys)
    for index, gradient in enumerate(gradients):
        if gradient is None:
            raise UsageError(
                f"The loss does not depend on var_list[{index}] ({variables[index].name}). Leave "
                "that variable out."
            )
    return _flatten(gradients, variables)


class GetFlat:
    """Reads variables as one vector: each flattened row-major, in list order."""

    def __init__(self, var_list: Iterable[Variable]) -> None:
        self._variables = _unwrap(var_list)

    def __call__(self) -> Any:
        """The current values: a NumPy array, or a tensor inside `tf.function`."""
        flat = _flatten(self._variables, self._variables)
        return flat.numpy() if tf.executing_eagerly() else flat


class SetFromFlat:
    """Writes variables of type `dtype` from one vector, laid out like `GetFlat`."""

    def __init__(self, var_list: Iterable[Variable], dtype: Any = tf.float32) -> None:
        self._variables = _unwrap(var_list)
        self._sizes = [numel(variable) for variable in self._variables]
        self._dtype = tf.as_dtype(dtype)
        for index, variable in enumerate(self._variables):
            if variable.dtype != self._dtype:
                raise TypeError(
                    f"SetFromFlat has dtype {self._dtype.name}, but var_list[{index}] is "
                    f"{variable.dtype.name}. Pass the dtype that all the variables have."
                )

    def __call__(self, theta: Any) -> None:
        """Assigns consecutive pieces of `theta`."""
        theta, total = _as_dtype(theta, self._dtype), sum(self._sizes)
        if not theta.shape.is_compatible_with([total]):
            raise UsageError(f"SetFromFlat needs a vector of shape ({total},), not {theta.shape}.")
        pieces = tf.split(theta, self._sizes) if self._sizes else []
        for variable, piece in zip(self._variables, pieces, strict=True):
            variable.assign(tf.reshape(piece, variable.shape), read_value=False)


def copy(src: Iterable[Variable], dst: Iterable[Variable]) -> None:
    """Writes each source into the destination at its position; on a mismatch, writes none."""
    sources, destinations = _unwrap(src), _unwrap(dst)
    if len(sources) != len(destinations):
        raise UsageError(f"copy got {len(sources)} sources but {len(destinations)} destinations.")
    pairs = list(zip(sources, destinations, strict=True))
    for index, (source, destination) in enumerate(pairs):
        if source.shape != destination.shape or source.dtype != destination.dtype:
            raise UsageError(
                f"copy cannot write src[{index}] ({source.dtype.name} {source.shape}) into "
                f"dst[{index}] ({destination.dtype.name} {destination.shape})."
            )
    for source, destination in pairs:
        destination.assign(source, read_value=False)


@keras.saving.register_keras_serializable("tf_hrl")
class FCNet(keras.layers.Layer):
    """Dense layers on the last axis, with `activation` after each but the last.

    The weights are Xavier kernels [in, out] and zero biases, in the order kernel 0, bias 0,
    kernel 1, ... With `flatten`, the last size must be 1 and the output is one vector.
    """

    _product = staticmethod(tf.matmul)

    def __init__(
        self,
        layers_sizes: Sequence[int],
        activation: Activation,
        flatten: bool = False,
        **kwargs: Any,
    ) -> None:
        check_backend()
        super().__init__(**kwargs)
        self.layers_sizes = check_sizes("layers_sizes", layers_sizes)
        if flatten and self.layers_sizes[-1:] != (1,):
            raise UsageError(
                f"flatten=True needs a last layer of size 1, but layers_sizes is {layers_sizes}."
            )
        activation = next((n for n in _TF_NAMES if getattr(tf.nn, n) is activation), activation)
        try:
            self.activation = keras.activations.get(activation)
        except ValueError:
            raise UsageError(
                f"Unknown activation {activation!r}. Use a Keras name such as 'relu' or 'tanh', a "
                "function, or None."
            ) from None
        self.flatten = flatten
        self._dense: list[tuple[keras.Variable, keras.Variable]] = []

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Creates the weights for inputs of shape [batch, ..., features]."""
        if len(input_shape) < 2 or input_shape[-1] is None:
            raise UsageError(
                "FCNet needs inputs of shape [batch, ..., features] with a known number of "
                f"features, not {list(input_shape)}."
            )
        fan_in = input_shape[-1]
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: fan_in})
        size = 4 * sum(a * b for a, b in pairwise((fan_in, *self.layers_sizes)))
        check_fits(size, f"An FCNet of {list(self.layers_sizes)}", "Lower its layers_sizes.")
        for index, size in enumerate(self.layers_sizes):
            kernel = self.add_weight((fan_in, size), xavier_initializer, name=f"kernel_{index}")
            bias = self.add_weight((size,), "zeros", name=f"bias_{index}")
            self._dense.append((kernel, bias))
            fan_in = size

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """[..., features] -> [..., last size], or one vector with `flatten`."""
        if not self._dense:
            return inputs
        x = tf.cast(inputs, self.compute_dtype)
        # One plain matrix product is faster under XLA than a broadcast batch of them.
        if inputs.shape.rank > 2:
            x = tf.reshape(x, [-1, inputs.shape[-1]])
        for index, (kernel, bias) in enumerate(self._dense):
            x = self._product(self.activation(x) if index else x, kernel) + bias
        if self.flatten:
            return tf.reshape(x, [-1])
        if inputs.shape.rank > 2:
            leading = [
                tf.shape(inputs)[axis] if size is None else size
                for axis, size in enumerate(inputs.shape[:-1])
            ]
            x = tf.reshape(x, [*leading, self.layers_sizes[-1]])
        return x

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[int | None, ...]:
        """The shape of `call`'s result."""
        *leading, features = input_shape
        if self.flatten:
            return (None if None in leading else intprod(leading),)
        return (*leading, self.layers_sizes[-1] if self.layers_sizes else features)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, for saving."""
        return super().get_config() | {
            "layers_sizes": list(self.layers_sizes),
            "activation": keras.activations.serialize(self.activation),
            "flatten": self.flatten,
        }


def fc_net(
    input: Any,  # noqa: A002
    layers_sizes: Sequence[int],
    activation: Activation,
    reuse: FCNet | bool | None = None,
    flatten: bool = False,
) -> Any:
    """Applies a new `FCNet`, as in a Keras functional model, or the one passed as `reuse`."""
    if isinstance(reuse, FCNet):
        net = reuse
        if (net.layers_sizes, net.flatten) != (tuple(layers_sizes), flatten):
            raise UsageError(
                f"fc_net was asked for the sizes {list(layers_sizes)} with flatten={flatten}, but "
                f"the FCNet to reuse has {list(net.layers_sizes)} with flatten={net.flatten}."
            )
    elif reuse:
        raise UsageError(
            f"fc_net cannot take reuse={reuse!r}: TensorFlow 2 has no variable scopes in which to "
            "find earlier weights. Create net = FCNet(layers_sizes, activation) once and pass "
            "reuse=net, or call net(input)."
        )
    elif tf.inside_function():
        raise UsageError(
            "fc_net cannot create weights inside tf.function, where each trace would make new "
            "ones. Create net = FCNet(layers_sizes, activation) outside and pass reuse=net."
        )
    else:
        net = FCNet(layers_sizes, activation, flatten)
    return net(input if isinstance(input, keras.KerasTensor) else tf.convert_to_tensor(input))


def _unwrap(var_list: Iterable[Variable]) -> list[tf.Variable]:
    return [v.value if isinstance(v, keras.Variable) else v for v in var_list]


def _flatten(values: Sequence[Any], variables: Sequence[tf.Variable]) -> tf.Tensor:
    # The variables give the sizes, since a sparse gradient has no static shape.
    pieces = [tf.reshape(x, [numel(v)]) for x, v in zip(values, variables, strict=True)]
    return tf.concat(pieces, axis=0) if pieces else tf.zeros([0])


def _as_dtype(value: Any, dtype: tf.DType) -> tf.Tensor:
    # The hint keeps a Python float from passing through float32 on its way to float64.
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype)


def _as_float(value: Any) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float32)
