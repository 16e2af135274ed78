import numpy as np
import pytest
import tensorflow as tf

from tests.serving.toy import Counter
from tf_hrl.core.errors import UsageError
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy

ONE = {"Arm Position": np.array([1.0, 2.0]), "extras": (1, np.zeros((1, 2), np.uint8))}
THREE = {"Arm Position": np.ones((3, 2)), "extras": ([0, 1, 2], np.zeros((3, 1, 2), np.uint8))}


@pytest.fixture(scope="module")
def loaded(toy_run):
    return load_policy(toy_run)


@pytest.fixture
def policy(loaded):
    loaded.reset()
    return loaded


def clocks(policy, *arguments):
    policy.act(*arguments)
    return policy.directives["directive_1"].tolist()


def test_one_environment_gets_one_action_from_the_latest_version(policy, toy_run):
    assert policy.act(ONE).tolist() == [12, 14]
    assert policy.action_space.contains(policy.act(ONE))
    assert load_policy(str(toy_run / "policy" / "1")).act(ONE).tolist() == [13, 16]


def test_the_public_call_stands_in_for_the_private_one(toy_run, monkeypatch):
    class Session(tf.compat.v1.Session):
        _make_callable_from_options = None

    monkeypatch.setattr(tf.compat.v1, "Session", Session)
    assert load_policy(toy_run).act(ONE).tolist() == [12, 14]


@pytest.mark.parametrize("name", ["run[1]", "a*", "what?", "100%s", "a\\b", "実験 {1}", "\udce9"])
def test_a_folder_may_have_any_name(policy_dir, name):
    assert load_policy(policy_dir.rename(policy_dir.with_name(name))).act(ONE).tolist() == [13, 16]


def test_an_array_may_have_any_memory_layout(policy):
    positions = np.float32([[1, 2, 3], [4, 5, 6]]).T
    assert policy.act(THREE | {"Arm Position": positions}).tolist() == [[2, 8], [14, 20], [26, 32]]


def test_state_is_kept_until_an_episode_starts(policy):
    assert [clocks(policy, ONE) for _ in range(3)] == [0, 1, 2]
    assert [clocks(policy, ONE, True), clocks(policy, ONE)] == [0, 1]
    policy.reset()
    assert clocks(policy, ONE) == 0


def test_rows_start_episodes_separately(policy):
    assert policy.act(THREE).tolist() == [[2, 2], [12, 12], [22, 22]]
    assert clocks(policy, THREE, [False, True, False]) == [1, 0, 1]
    assert clocks(policy, THREE) == [2, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((THREE,), "Call reset"),
        ((ONE, [True, False]), "is_first must be one flag or 1"),
        ((np.zeros(2),), r"observation\['Arm Position'\]"),
        ((ONE | {"extras": (1,)},), r"observation\['extras'\]\[1\]"),
        ((ONE | {"Arm Position": [1.0]},), r"'observation_arm_position' must have the shape \[2\]"),
        ((ONE | {"Arm Position": [np.nan, 0]},), "not finite"),
        ((THREE | {"Arm Position": np.ones((2, 2))}, True), "same number of rows"),
    ],
)
def test_a_bad_call_is_explained_and_leaves_the_state_alone(policy, arguments, message):
    policy.act(ONE)
    with pytest.raises(UsageError, match=message):
        policy.act(*arguments)
    assert clocks(policy, ONE) == 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("saved_model.pb", "cut short", "Cannot load the model"),
        ("assets/policy.json", '{"format_version": 1}', "missing or damaged"),
        ("assets/policy.json", '{"format_version": 2}', "Upgrade tf_hrl"),
    ],
)
def test_a_damaged_export_is_explained(policy_dir, file, content, message):
    (policy_dir / "1" / file).write_text(content)
    with pytest.raises(UsageError, match=message):
        load_policy(policy_dir)


def test_a_model_that_diverged_is_refused(tmp_path):
    with pytest.raises(UsageError, match="weights hold NaN"):
        load_policy(export_policy(Counter(np.nan), tmp_path))
