import collections
import functools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import golden
from tf_hrl import cond_fn
from tf_hrl.core.errors import UsageError

WORKING = golden.cases("conditions")
FAILING = golden.cases("conditions", failed=True)
DTYPES = {
    "state": np.float32,
    "action": np.float32,
    "transition_type": None,
    "environment_steps": np.int64,
    "num_episodes": np.int64,
}
REQUIRED = {
    "every_n_episodes": {"steps_per_episode": 5},
    "failed_reset_after_n_episodes": {"steps_per_episode": 5, "reset_state": [0, 0, 0]},
}
SUM_CRITIC = SimpleNamespace(critic_net=lambda states, actions: tf.reduce_sum(states, axis=-1))


def arguments_of(case):
    """The case's arrays. They include the critic's weights, so that cases can share a program."""
    inputs = case["inputs"]
    arguments = {name: np.array(inputs[name], dtype) for name, dtype in DTYPES.items()}
    arrays = inputs.get("critic", {}) | {"reset_state": inputs["params"].get("reset_state")}
    return arguments | {k: np.array(v, np.float32) for k, v in arrays.items() if v is not None}


def settings_of(case):
    return {k: v for k, v in case["inputs"]["params"].items() if k != "reset_state"}


def ask(case, w_state=None, w_action=None, bias=None, **arguments):
    def critic_net(states, actions):
        assert states.shape.rank == actions.shape.rank == 2
        q = tf.reduce_sum(states * w_state, -1) + tf.reduce_sum(actions * w_action, -1) + bias
        return q[:, None]

    agent = SimpleNamespace(critic_net=critic_net)
    return getattr(cond_fn, case["fn"])(agent, **arguments, **settings_of(case))


def group_by_settings(cases):
    groups = collections.defaultdict(list)
    for case in cases:
        groups[case["fn"], json.dumps(settings_of(case), sort_keys=True)].append(case)
    return list(groups.values())


GROUPS = group_by_settings(WORKING)
BATCHES = [tf.nest.map_structure(lambda *x: np.stack(x), *map(arguments_of, g)) for g in GROUPS]


def ask_each_group(arguments):
    return [ask(group[0], **given) for group, given in zip(GROUPS, arguments, strict=True)]


@pytest.fixture(scope="module")
def compiled():
    return tf.function(ask_each_group, jit_compile=True, autograph=False)


def assert_answer(answer, case):
    expected = np.full(case["outputs"]["shape"], case["outputs"]["value"])
    np.testing.assert_array_equal(answer.numpy(), expected, case["id"], strict=True)


@golden.each(WORKING)
def test_matches_the_original(case):
    assert_answer(ask(case, **tf.nest.map_structure(tf.constant, arguments_of(case))), case)


def test_matches_the_original_under_xla(compiled):
    for turn in range(max(map(len, GROUPS))):
        cases = [group[turn % len(group)] for group in GROUPS]
        for case, answer in zip(cases, compiled(list(map(arguments_of, cases))), strict=True):
            assert_answer(answer, case)


@pytest.mark.parametrize("mode", ["eager", "xla"])
def test_a_batch_gets_the_answer_of_each_row(compiled, mode):
    answers = (compiled if mode == "xla" else ask_each_group)(BATCHES)
    for group, answer in zip(GROUPS, answers, strict=True):
        expected = np.array([case["outputs"]["value"] for case in group])
        np.testing.assert_array_equal(answer.numpy(), expected, group[0]["id"], strict=True)


@golden.each(FAILING)
def test_where_the_original_fails(case):
    intended = {
        "env_transition-005": True,  # the step type MID
        "failed_reset_after_n_episodes-001": True,  # on a boundary, 3.6 from reset_state
        "q_too_small-001": True,  # Q is -1.62
        "every_n_steps-038": "every_n_steps.n must be a whole number of at least 1",
        "every_n_episodes-165": "steps_per_episode is not set",
        "every_n_episodes-166": "fall_index is 2, but the state has 2 entries",
        "failed_reset_after_n_episodes-002": "steps_per_episode is not set",
        "failed_reset_after_n_episodes-003": "reset_state is not set",
    }[case["id"]]
    if isinstance(intended, str):
        with pytest.raises(UsageError, match=intended):
            ask(case, **arguments_of(case))
    else:
        assert bool(ask(case, **arguments_of(case))) is intended


def test_only_the_last_step_type_is_a_restart():
    first_mid_last = tf.constant([0, 1, 2])
    restarts = cond_fn.env_restart(None, None, None, first_mid_last, 0, 0)
    assert restarts.numpy().tolist() == [False, False, True]


@pytest.mark.parametrize("name", cond_fn.__all__)
def test_a_batch_of_unknown_size_gets_one_answer_per_row(name):
    condition = functools.partial(getattr(cond_fn, name), SUM_CRITIC, **REQUIRED.get(name, {}))
    function = tf.function(
        lambda state: condition(state, state, False, 5, 0),
        input_signature=[tf.TensorSpec([None, 3])],
        autograph=False,
    )
    assert function(tf.ones([4, 3])).shape == (4,)


@given(st.integers(1, 7), st.integers(1, 4))
def test_every_n_episodes_fires_once_in_n_episodes(steps_per_episode, n):
    steps = np.arange(1, 2 * n * steps_per_episode + 1)
    episodes = (steps - 1) // steps_per_episode
    fired = cond_fn.every_n_episodes(
        None, None, None, False, steps, episodes, n, steps_per_episode, fall_index=None
    )
    assert steps[fired.numpy()].tolist() == [n * steps_per_episode, 2 * n * steps_per_episode]


def test_the_fall_test_can_be_moved():
    states = [[4.1, 9.0], [4.7, 9.0], [5.1, 9.0]]
    settings = {"steps_per_episode": 5, "fall_index": 0, "upright_range": (4.2, 5.0)}
    fired = cond_fn.every_n_episodes(None, states, None, False, 5, 0, **settings)
    assert fired.numpy().tolist() == [True, False, True]


@pytest.mark.parametrize(("shape", "size"), [((), 1), ((2, 2), 4)])
def test_discrete_states_and_images_are_compared_row_by_row(shape, size):
    states, steps = np.stack([np.full(shape, value) for value in (7, 0, 7)]), np.full(3, 5)
    fired = cond_fn.failed_reset_after_n_episodes(
        None, states, None, False, steps, 0, 5, [0] * size
    )
    assert fired.numpy().tolist() == [True, False, True]


def test_q_too_small_refuses_discrete_states():
    with pytest.raises(UsageError, match="not a Discrete index"):
        cond_fn.q_too_small(SUM_CRITIC, [3, 5], [0, 1], [False, False], [0, 0], [0, 0])


def test_q_too_small_takes_a_critic_that_returns_a_vector():
    assert cond_fn.q_too_small(SUM_CRITIC, [0.25, 9.0], [0.0], False, 0, 0).numpy() is np.True_


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("q_too_small", {}, "NoneType has none"),
        ("every_n_episodes", {"n": 1.5}, "every_n_episodes.n must be a whole number"),
        ("every_n_episodes", {"upright_range": 0.2}, "must be a pair"),
        ("every_n_episodes", {"upright_range": (1.0, 0.2)}, "high end"),
        (
            "failed_reset_after_n_episodes",
            {"reset_state": [0, 0]},
            "2 entries, but the state has 3",
        ),
        ("failed_reset_after_n_episodes", {"max_dist": -1}, "max_dist"),
    ],
)
def test_bad_settings_are_explained(name, settings, message):
    settings = REQUIRED.get(name, {}) | settings
    with pytest.raises(UsageError, match=message):
        getattr(cond_fn, name)(None, [0.0, 0.0, 0.5], [0.0], False, 5, 0, **settings)
