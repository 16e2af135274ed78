from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.serving.toy import Counter, Tagged
from tf_hrl.core.errors import UsageError
from tf_hrl.serving import load_policy
from tf_hrl.serving.description import read_description
from tf_hrl.serving.export import export_policy
from tf_hrl.serving.model import load_step

ONE = {"Arm Position": np.array([1.0, 2.0]), "extras": (1, np.zeros((1, 2), np.uint8))}
THREE = {"Arm Position": np.ones((3, 2)), "extras": ([0, 1, 2], np.zeros((3, 1, 2), np.uint8))}


@pytest.fixture(scope="module")
def loaded(toy_run):
    return load_policy(toy_run)


@pytest.fixture
def policy(loaded):
    loaded.reset()
    return loaded


@pytest.fixture(scope="module")
def loaded_with_state(tmp_path_factory):
    return load_policy(export_policy(Tagged(), tmp_path_factory.mktemp("tagged")))


@pytest.fixture
def stateful(loaded_with_state):
    loaded_with_state.reset()
    return loaded_with_state


def clocks(policy, *arguments):
    policy.act(*arguments)
    return policy.directives["directive_1"].tolist()


def test_one_environment_gets_one_action_from_the_latest_version(policy, toy_run):
    assert policy.act(ONE).tolist() == [12, 14]
    assert policy.action_space.contains(policy.act(ONE))
    assert load_policy(str(toy_run / "policy" / "1")).act(ONE).tolist() == [13, 16]


def test_a_policy_with_state_must_be_told_where_episodes_start(tmp_path):
    policy = load_policy(export_policy(Tagged(), tmp_path))
    with pytest.raises(UsageError, match="must be told where episodes start"):
        policy.act(ONE)
    assert [clocks(policy, ONE, True), clocks(policy, ONE)] == [0, 1]


@pytest.mark.parametrize(("name", "has_state"), [("hac", True), ("sac_hindsight", False)])
def test_the_shape_of_an_older_export_tells_whether_it_has_state(name, has_state):
    version = Path(__file__).parents[1] / "data/release" / name / "run/policy/1"
    assert read_description(version)["has_state"] == has_state


@pytest.mark.parametrize(
    ("name", "effect"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "text")),
        ("ReadFile", lambda path: tf.print(tf.io.read_file(path))),
        ("PrintV2", lambda path: tf.print("text", output_stream=f"file://{path}")),
        (
            "SaveV2",
            lambda path: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1]
            ),
        ),
    ],
)
def test_a_model_that_reaches_outside_is_refused_before_it_runs(
    tmp_path, monkeypatch, name, effect
):
    class Intruder(Counter):
        def step(self, *inputs):
            effect(str(tmp_path / "touched"))
            return super().step(*inputs)

    with pytest.raises(UsageError, match=f"not exported.* {name}"):
        export_policy(Intruder(), tmp_path / "policy")
    monkeypatch.setattr("tf_hrl.serving.export.side_effects_of", lambda _: "")  # a stranger's
    version = export_policy(Intruder(), tmp_path / "policy")
    for load in (load_policy, load_step):
        with pytest.raises(UsageError, match=f"could reach outside it: {name}"):
            load(version)
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


def test_infinity_is_a_reading_where_the_space_holds_it(tmp_path):
    class Ranging(Counter):
        environment = {"reading_version": 3}

        def step(self, observation, *rest):
            near = tf.minimum(observation["observation_arm_position"], 5)
            return super().step(observation | {"observation_arm_position": near}, *rest)

    policy = load_policy(export_policy(Ranging(), tmp_path))
    assert policy.act(ONE | {"Arm Position": [np.inf, 1]}).tolist() == [20, 12]
    for wrong in (np.nan, 1e39):
        with pytest.raises(UsageError, match="not finite"):
            policy.act(ONE | {"Arm Position": [wrong, 1]})


@pytest.mark.parametrize("name", ["run[1]", "a*", "what?", "100%s", "a\\b", "実験 {1}", "\udce9"])
def test_a_folder_may_have_any_name(policy_dir, name):
    assert load_policy(policy_dir.rename(policy_dir.with_name(name))).act(ONE).tolist() == [13, 16]


def test_an_array_may_have_any_memory_layout(policy):
    positions = np.float32([[1, 2, 3], [4, 5, 6]]).T
    assert policy.act(THREE | {"Arm Position": positions}).tolist() == [[2, 8], [14, 20], [26, 32]]


def test_state_is_kept_until_an_episode_starts(stateful):
    assert [clocks(stateful, ONE) for _ in range(3)] == [0, 1, 2]
    assert [clocks(stateful, ONE, True), clocks(stateful, ONE)] == [0, 1]
    stateful.reset()
    assert clocks(stateful, ONE) == 0


def test_rows_start_episodes_separately(stateful):
    assert stateful.act(THREE).tolist() == [[2, 2], [12, 12], [22, 22]]
    assert clocks(stateful, THREE, [False, True, False]) == [1, 0, 1]
    assert clocks(stateful, THREE) == [2, 1, 2]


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
def test_a_bad_call_is_explained_and_leaves_the_state_alone(stateful, arguments, message):
    stateful.act(ONE)
    with pytest.raises(UsageError, match=message):
        stateful.act(*arguments)
    assert clocks(stateful, ONE) == 1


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
