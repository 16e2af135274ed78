import functools
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import golden
from tf_hrl import tf_util
from tf_hrl.core.errors import UsageError
from tf_hrl.tf_util import FCNet, GetFlat, SetFromFlat, fc_net, flat_grad

cases = functools.partial(golden.cases, "tf_util")
MODES = ["eager", "xla"]
VARIABLE_KINDS = {"tensorflow": tf.Variable, "keras": keras.Variable}


def array(value):
    return np.array(value, np.float32)


def assert_close(actual, expected):
    expected = array(expected)
    assert np.shape(actual) == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * scale)


def tensors(case, *names):
    inputs = case["inputs"]
    return {
        name: tf.constant(array(inputs[name])) for name in names if inputs.get(name) is not None
    }


def run_all(mode, programs):
    """Runs {key: (function, keyword tensors)}, under XLA as one program to compile only once."""

    def run(arguments):
        return {key: function(**arguments[key]) for key, (function, _) in programs.items()}

    if mode == "xla":
        run = tf.function(run, jit_compile=True, autograph=False)
    return run({key: arguments for key, (_, arguments) in programs.items()})


def with_gradients(function, result_name):
    def program(**arguments):
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            result = function(**arguments)
        gradients = tape.gradient(result, arguments)
        return {result_name: result} | {f"grad_{k}": value for k, value in gradients.items()}

    return program


def logp(x, std, mean=None):
    return tf_util.calc_logp_gaussian(x, mean, std)


def bound_loss(x, bound_min, bound_max):
    return tf_util.calc_bound_loss(x, bound_min, bound_max)


def true_logp(x, std, mean=None):
    x, std, mean = np.broadcast_arrays(x, std, 0.0 if mean is None else mean)
    density = np.exp(-0.5 * ((x - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
    return np.log(density).sum(axis=-1)


def recorded_net(case):
    inputs = case["inputs"]
    net = FCNet(inputs["layers_sizes"], inputs["activation"], inputs["flatten"])
    net.build(np.shape(inputs["x"]))
    net.set_weights([array(weights) for weights in inputs["weights"]])
    return net


def recorded_loss(case, net, x, target, std=None):
    y = net(x)
    if case["inputs"]["loss"] == "half_mse":
        return 0.5 * tf.reduce_mean(tf.square(y - target))
    if case["inputs"]["loss"] == "unreduced_square":
        return tf.square(y - target)
    return -tf.reduce_mean(logp(target, std, y)) + bound_loss(y, -0.5, 0.5)


def flat_grad_program(case):
    net = recorded_net(case)
    variables = [net.weights[index] for index in case["inputs"]["var_indices"]]

    def program(grad_ys=None, **data):
        compute_loss = functools.partial(recorded_loss, case, net, **data)
        with tf.GradientTape() as tape:
            loss = compute_loss()
        gradients = [
            flat_grad(compute_loss, variables, grad_ys),
            flat_grad(loss, variables, grad_ys=grad_ys, tape=tape),
        ]
        if tf.inside_function():
            gradients.append(flat_grad(loss, variables, grad_ys))
        return loss, gradients

    return program, tensors(case, "x", "target", "std", "grad_ys")


def fc_net_program(case):
    net, inputs = recorded_net(case), case["inputs"]

    def program(x):
        return fc_net(x, inputs["layers_sizes"], inputs["activation"], net, inputs["flatten"])

    return program, tensors(case, "x")


# The original counts log(std) once where std has one entry for all the dimensions, or refuses it.
SHARED_STD = [
    case
    for case in cases("calc_logp_gaussian") + cases("calc_logp_gaussian", failed=True)
    if case["id"].endswith(("023", "024", "027"))
]


@pytest.fixture(scope="module")
def programs():
    programs = {}
    for case in cases("calc_logp_gaussian") + SHARED_STD:
        programs[case["id"]] = with_gradients(logp, "logp"), tensors(case, "x", "mean", "std")
    for case in cases("calc_bound_loss"):
        arguments = tensors(case, "x", "bound_min", "bound_max")
        programs[case["id"]] = with_gradients(bound_loss, "loss"), arguments
    programs |= {case["id"]: fc_net_program(case) for case in cases("fc_net")}
    programs |= {case["id"]: flat_grad_program(case) for case in cases("flat_grad")}
    return programs


@pytest.fixture(scope="module")
def results(programs):
    return run_all("eager", programs)


def test_xla_gives_the_same_results(programs, results):
    for key, compiled in run_all("xla", dict(list(programs.items())[::5])).items():
        if key.startswith("flat_grad"):  # which in a graph has one more form, without a tape
            assert_close(compiled[1].pop(), results[key][1][0])
        tf.nest.map_structure(assert_close, compiled, results[key])


@golden.each([c for c in cases("calc_logp_gaussian", "calc_bound_loss") if c not in SHARED_STD])
def test_values_and_gradients_match_the_original(results, case):
    for name, expected in case["outputs"].items():
        if expected is not None:
            assert_close(results[case["id"]][name], expected)


@golden.each(SHARED_STD)
def test_a_shared_std_counts_once_per_dimension(results, case):
    assert_close(results[case["id"]]["logp"], true_logp(**tensors(case, "x", "mean", "std")))


@golden.each([c for c in cases("calc_logp_gaussian", failed=True) if c not in SHARED_STD])
def test_logp_keeps_float64(case):
    x, std = np.array(case["inputs"]["x"]), case["inputs"]["std"]
    np.testing.assert_allclose(logp(x, std), true_logp(x, std), rtol=1e-12)


@golden.each(cases("fc_net"))
def test_fc_net_matches_the_original(results, case):
    assert_close(results[case["id"]], case["outputs"]["y"])


@golden.each(cases("fc_net"))
def test_fc_net_has_the_original_weights_and_output_shape(case):
    net, outputs = recorded_net(case), case["outputs"]
    names = [name.removesuffix(":0").split("/") for name in outputs["variable_names"]]
    assert [w.name for w in net.weights] == [f"{kind}_{layer}" for layer, _, kind in names]
    assert [list(w.shape) for w in net.trainable_weights] == outputs["variable_shapes"]
    assert list(net.compute_output_shape(np.shape(case["inputs"]["x"]))) == outputs["y_shape"]


@golden.each(cases("fc_net", failed=True))
def test_fc_net_refuses_what_the_original_refuses(case):
    inputs = case["inputs"]
    with pytest.raises(UsageError, match="flatten=True" if inputs["flatten"] else "batch"):
        fc_net(inputs["x"], inputs["layers_sizes"], inputs["activation"], None, inputs["flatten"])


@golden.each(cases("fc_net_reuse"))
def test_reuse_shares_the_weights_of_a_layer(case):
    sizes, x = case["inputs"]["layers_sizes"], tf.ones([2, 3])
    net = FCNet(sizes, "tanh")
    first, second = (fc_net(x, sizes, "tanh", reuse=net) for _ in range(2))
    assert np.array_equal(first, second) == case["outputs"]["same_output"]
    assert len(net.weights) == case["outputs"]["num_variables"]


@golden.each(cases("fc_net_reuse", failed=True))
def test_there_are_no_variable_scopes(case):
    def build_each():
        sizes, calls = case["inputs"]["layers_sizes"], case["inputs"]["reuse_per_call"]
        return [fc_net(tf.ones([2, 3]), sizes, "tanh", reuse) for reuse in calls]

    if True in case["inputs"]["reuse_per_call"]:
        with pytest.raises(UsageError, match="reuse=net"):
            build_each()
    else:
        assert not np.allclose(*build_each())


def test_fc_net_explains_new_weights_in_a_graph_and_a_layer_that_does_not_fit():
    with pytest.raises(UsageError, match="inside tf.function"):
        tf.function(lambda x: fc_net(x, [2], None), autograph=False)(tf.ones([1, 3]))
    with pytest.raises(UsageError, match=r"the FCNet to reuse has \[3\]"):
        fc_net(tf.ones([1, 3]), [2], None, reuse=FCNet([3], None))
    with pytest.raises(UsageError, match="Unknown activation 'rellu'"):
        FCNet([2], "rellu")


@pytest.mark.parametrize("activation", ["tanh", tf.nn.relu, None])
def test_a_functional_model_survives_saving(tmp_path, activation):
    inputs = keras.Input([3])
    model = keras.Model(inputs, fc_net(inputs, [4, 1], activation, flatten=True))
    model.save(tmp_path / "net.keras")
    x = np.linspace(-2, 2, 15, dtype=np.float32).reshape(5, 3)
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "net.keras")(x), model(x))


def test_fc_net_keeps_static_sizes_beside_a_free_batch():
    net = FCNet([4, 2], "relu")
    net.build((None, 5, 3))
    function = tf.function(net, autograph=False).get_concrete_function(tf.TensorSpec([None, 5, 3]))
    assert function.output_shapes.as_list() == [None, 5, 2]
    x = tf.reshape(tf.range(30.0), [2, 5, 3])
    assert_close(function(x)[1], net(x[1]))


@golden.each(cases("flat_grad"))
def test_flat_grad_matches_the_original_in_each_form(results, case):
    loss, gradients = results[case["id"]]
    assert_close(loss, case["outputs"]["loss"])
    for gradient in gradients:
        assert_close(gradient, case["outputs"]["flat_grad"])


@golden.each(cases("flat_grad", failed=True))
def test_flat_grad_refuses_useless_variables_and_accepts_grad_ys(case):
    used, unused = tf.Variable([1.0, 2.0]), tf.Variable(0.0)

    def loss():
        return tf.square(used)

    match case["inputs"]["scenario"]:
        case "grad_ys_keyword":
            assert_close(flat_grad(loss, [used], grad_ys=[3.0, -1.0]), [6, -4])
        case "grad_ys_positional":
            assert_close(flat_grad(loss, [used], 3.0), [6, 12])
        case "unconnected_variable":
            with pytest.raises(UsageError, match=r"does not depend on var_list\[1\]"):
                flat_grad(loss, [used, unused])
        case _:
            with pytest.raises(UsageError, match="empty"):
                flat_grad(loss, [])


def test_flat_grad_explains_an_eager_tensor_without_a_tape():
    variable = tf.Variable(1.0)
    with pytest.raises(UsageError, match="Pass a function"):
        flat_grad(tf.square(variable), [variable])


def test_flat_grad_fills_in_sparse_gradients_of_frozen_variables():
    table = tf.Variable(tf.ones([3, 2]), trainable=False)
    assert_close(flat_grad(lambda: tf.gather(table, [2, 2]), [table]), [0, 0, 0, 0, 2, 2])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", VARIABLE_KINDS)
def test_reading_writing_and_copying_match_the_original(mode, kind):
    def variables(values):
        return [VARIABLE_KINDS[kind](array(value)) for value in values]

    programs, expected = {}, []
    for case in cases("GetFlat"):
        programs[case["id"]] = GetFlat(variables(case["inputs"]["values"])), {}
    for case in cases("SetFromFlat"):
        written = variables(np.zeros(shape) for shape in case["inputs"]["shapes"])
        programs[case["id"]] = SetFromFlat(written), tensors(case, "theta")
        expected += zip(written, case["outputs"]["values"], strict=True)
    for case in cases("copy"):
        src, dst = variables(case["inputs"]["src"]), variables(case["inputs"]["dst"])
        programs[case["id"]] = functools.partial(tf_util.copy, src, dst), {}
        expected += zip(src + dst, case["outputs"]["src"] + case["outputs"]["dst"], strict=True)

    returned = run_all(mode, programs)

    for variable, value in expected:
        np.testing.assert_array_equal(variable.numpy(), array(value), strict=True)
    for case in cases("GetFlat"):
        flat = returned.pop(case["id"])
        assert isinstance(flat, np.ndarray if mode == "eager" else tf.Tensor)
        np.testing.assert_array_equal(flat, array(case["outputs"]["flat"]), strict=True)
    assert set(returned.values()) == {None}


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=4))
def test_get_flat_returns_what_set_from_flat_wrote(shapes):
    variables = [tf.Variable(np.zeros(shape)) for shape in shapes]
    theta = np.arange(sum(map(tf_util.numel, variables))) / 3
    SetFromFlat(variables, tf.float64)(theta.tolist())
    np.testing.assert_array_equal(GetFlat(variables)(), theta)


@golden.each(cases("SetFromFlat", failed=True))
def test_set_from_flat_refuses_what_the_original_refuses(case):
    inputs = case["inputs"]
    dtype = inputs.get("variable_dtype", "float32")
    variables = [tf.Variable(np.zeros(shape, dtype)) for shape in inputs["shapes"]]
    error, message = (UsageError, r"shape \(9,\)") if dtype == "float32" else (TypeError, dtype)
    with pytest.raises(error, match=message):
        SetFromFlat(variables)(inputs["theta"])


@golden.each(cases("copy", failed=True))
def test_a_refused_copy_writes_nothing(case):
    src, dst = ([tf.Variable(value) for value in case["inputs"][k]] for k in ("src", "dst"))
    before = GetFlat(dst)()
    with pytest.raises(UsageError, match="copy"):
        tf_util.copy(src, dst)
    np.testing.assert_array_equal(GetFlat(dst)(), before)


@golden.each(cases("var_shape", "numel", "intprod"))
def test_shape_helpers_match_the_original(case):
    inputs, expected = case["inputs"], case["outputs"]["value"]
    if case["fn"] == "intprod":
        arguments = [inputs["x"]]
    else:
        zeros = np.zeros(inputs["shape"], np.float32)
        arguments = [tf.constant(zeros), tf.Variable(zeros), keras.Variable(zeros)]
    for argument in arguments:
        value = getattr(tf_util, case["fn"])(argument)
        assert (value, type(value)) == (expected, type(expected))


@golden.each(cases("var_shape", "numel", failed=True))
def test_shape_helpers_refuse_unknown_shapes(case):
    with pytest.raises(UsageError, match="not fully known"):
        getattr(tf_util, case["fn"])(tf.TensorSpec(case["inputs"]["shape"]))


@golden.each(cases("xavier_initializer"))
def test_xavier_follows_the_original_law(case):
    keras.utils.set_random_seed(0)
    shape, expected = case["inputs"]["shape"], case["outputs"]
    repeats = -(-50_000 // tf_util.intprod(shape))
    draws = np.ravel([tf_util.xavier_initializer(shape) for _ in range(repeats)])
    limit = expected["limit"]
    assert np.abs(draws).max() <= limit * (1 + 1e-6)
    for name in ("min", "max", "mean", "std"):
        assert getattr(draws, name)() == pytest.approx(expected[name], abs=0.015 * limit)
    assert np.mean(draws**4) / draws.var() ** 2 == pytest.approx(expected["kurtosis"], abs=0.03)
    shares = np.histogram(draws, 10, (-limit, limit))[0] / draws.size
    np.testing.assert_allclose(shares, expected["histogram"], atol=0.006)


def test_xavier_draws_new_numbers_that_repeat_under_the_seed():
    def two_draws():
        keras.utils.set_random_seed(3)
        return [tf_util.xavier_initializer((4, 4)).numpy() for _ in range(2)]

    first, second = two_draws()
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(two_draws(), [first, second])


def test_xavier_initialises_and_serialises_in_a_convolution():
    layer = keras.layers.Conv2D(8, 3, kernel_initializer=tf_util.xavier_initializer)
    rebuilt = keras.layers.Conv2D.from_config(layer.get_config())
    rebuilt.build((1, 5, 5, 16))
    limit = np.sqrt(6 / (9 * 16 + 9 * 8))
    assert np.abs(rebuilt.kernel.numpy()).max() == pytest.approx(limit, rel=0.02)


@golden.each(cases("disable_gpu"))
def test_disable_gpu_hides_the_gpus_or_warns_when_too_late(monkeypatch, case):
    # The real call would change the devices of every later test.
    calls = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *call: calls.append(call))
    tf_util.disable_gpu()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == case["outputs"]["CUDA_VISIBLE_DEVICES"]
    assert calls == [([], "GPU")]

    def already_initialised(*_):
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "set_visible_devices", already_initialised)
    with pytest.warns(RuntimeWarning, match="too late"):
        tf_util.disable_gpu()
