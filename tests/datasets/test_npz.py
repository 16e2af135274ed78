import zipfile
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.datasets.files import D4RL, Line, saved
from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.npz import read_npz
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.envs.factory import as_batch
from tf_hrl.graph import DatasetParameters, EnvironmentParameters
from tf_hrl.graph.recorded import DIGEST_KEY, check_same_dataset, digest_of


def summary(episodes):
    parts = (episodes.observations["observation"], episodes.actions, episodes.lengths)
    return [np.ravel(x).tolist() for x in (*parts, episodes.terminated)]


def test_d4rls_layout_keeps_terminations_apart_from_timeouts(tmp_path):
    episodes = read_npz(saved(tmp_path))
    assert summary(episodes) == [[0, 1, 1.5, 2, 10, 9], [1, 0.5, 0.5, -1], [3, 1], [False, True]]
    assert episodes.rewards.tolist() == [1, 2, 3, 4]


def test_without_next_observations_only_a_cut_off_episodes_last_action_is_lost(tmp_path):
    episodes = read_npz(saved(tmp_path, next_observations=None))
    assert summary(episodes) == [[0, 1, 1.5, 10, 10], [1, 0.5, -1], [2, 1], [False, True]]


def test_ogbenchs_terminals_are_boundaries_and_a_lone_row_is_no_episode(tmp_path):
    arrays = {
        "observations": [[0.0], [1], [5], [7], [8]],
        "actions": [[1.0], [0], [0], [1], [0]],
        "terminals": [0.0, 1, 1, 0, 1],
        "qpos": np.array([{}], object),  # never read
    }
    episodes = read_npz(saved(tmp_path, arrays))
    assert summary(episodes) == [[0, 1, 7, 8], [1, 1], [1, 1], [False, False]]
    assert episodes.rewards is None


def test_an_ambiguous_file_needs_the_setting(tmp_path):
    path = saved(tmp_path, timeouts=None)
    with pytest.raises(UsageError, match="DatasetParameters.terminals to 'terminations' or"):
        read_npz(path)
    # The jump from 2 to 10 ends the first episode, though nothing marks it.
    assert summary(read_npz(path, DatasetParameters(terminals="terminations")))[2:] == [
        [3, 1],
        [False, True],
    ]
    assert summary(read_npz(path, DatasetParameters(terminals="boundaries")))[2:] == [
        [3, 1],
        [False, False],
    ]


@pytest.mark.parametrize("dtype", ["float16", "float64", ">f4"])
def test_other_widths_and_shapes_read_as_the_clean_file_does(tmp_path, dtype):
    clean = read_npz(saved(tmp_path)).digest()
    arrays = {key: np.reshape(np.array(x, dtype), (4, 1), order="F") for key, x in D4RL.items()}
    np.savez_compressed(tmp_path / "other.npz", **arrays)
    assert read_npz(tmp_path / "other.npz").digest() == clean
    assert read_npz(saved(tmp_path, rewards=[1.0, 2, 3, 5])).digest() != clean


def test_one_episode_may_end_with_its_last_observation(tmp_path):
    arrays = {"observations": [[0.0], [1], [2]], "actions": [[1.0], [1]], "timeouts": [0, 1]}
    assert summary(read_npz(saved(tmp_path, arrays))) == [[0, 1, 2], [1, 1], [2], [False]]


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=5))
def test_any_episodes_come_back_whole(tmp_path_factory, shapes):
    steps = [
        (100 * i + t, t == n - 1, ends) for i, (n, ends) in enumerate(shapes) for t in range(n)
    ]
    place, is_last, ends = map(np.array, zip(*steps, strict=True))
    arrays = {"observations": place, "next_observations": place + 1, "actions": place % 2}
    flags = {"terminals": is_last & ends, "timeouts": is_last & ~ends}
    episodes = read_npz(saved(tmp_path_factory.getbasetemp(), arrays | flags))
    assert list(zip(episodes.lengths, episodes.terminated, strict=True)) == shapes
    seen = episodes.observations["observation"]
    assert (seen[episodes.starts] == place).all()
    assert (seen[episodes.starts + 1] == place + 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2, np.nan, 4]}, "has NaN.* for 'rewards' in row 2"),
        ({"observations": [[0], [1e300], [0], [0]]}, "too large .* 'observations' in row 1"),
        ({"rewards": [1.0, 2]}, r"4 rows of 'actions', but 'rewards' has the shape \(2,\)"),
        ({"next_observations": np.zeros((4, 2))}, r"'next_observations' in the shape .* \(4, 1\)"),
        ({"actions": None}, "needs the keys 'observations' and 'actions'"),
        ({"actions": np.array([{}] * 4)}, "Cannot read 'actions' .* Object arrays"),
        ({"actions": list("abcd")}, "'actions', which must be an array of numbers"),
        ({"terminals": None, "timeouts": None}, "does not say where its episodes end"),
        ({"next_observations": None, "timeouts": [1] * 4, "terminals": [0] * 4}, "has no step"),
        ({key: np.zeros((0, 1)) for key in D4RL}, "has no step"),
        ({"actions": [[40], [0], [90.5], [-45]]}, r"\[90.5\] for 'actions' in row 2, which Box"),
        ({"timeouts": [0, 0, 2, 0]}, "2 for 'timeouts' in row 2, where a flag must be 0 or 1"),
        ({"masks": np.ones((4, 3))}, r"'masks' has the shape \(4, 3\)"),
        ({"actions": np.zeros((4, 3))}, r"shape \(3,\) for 'actions', but the environment's"),
    ],
)
def test_a_bad_file_is_refused_with_the_key_and_the_row(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        fitted(read_npz(saved(tmp_path, **changes)), as_batch(Line()))


def test_actions_are_clipped_as_the_environment_would(tmp_path, caplog):
    episodes = read_npz(saved(tmp_path, actions=[[1.4], [0.5], [-7], [0]]))
    assert fitted(episodes, as_batch(Line())).actions[:, 0].tolist() == [1, 0.5, -1, 0]
    assert "in 50% of its rows. They are clipped" in caplog.text


def test_an_older_run_keeps_its_action_bounds(tmp_path):
    dataset = DatasetParameters(str(saved(tmp_path, actions=[[0.5, -3.0], [0, 0]] * 2)))
    space = read_dataset(dataset, EnvironmentParameters(reading_version=2)).action_space
    assert (space.low.tolist(), space.high.tolist()) == ([-1, -3], [1, 3])


@pytest.mark.parametrize(
    "flags",
    [
        {"terminals": D4RL["terminals"], "truncations": D4RL["timeouts"]},
        {"terminated": D4RL["terminals"], "truncated": D4RL["timeouts"]},
        {"dones": [0, 0, 1, 1], "timeouts": D4RL["timeouts"]},
        {"dones": [0, 0, 1, 1], "terminals": D4RL["terminals"]},
        {"terminals": [0, 0, 1, 1], "masks": [1, 1, 1, 0]},
    ],
)
def test_other_names_for_the_flags_mean_the_same(tmp_path, flags):
    plain = D4RL | {"next_observations": None}
    clean = summary(read_npz(saved(tmp_path, plain)))
    plain |= {"terminals": None, "timeouts": None}
    assert summary(read_npz(saved(tmp_path, plain | flags))) == clean


def test_a_mask_of_zero_terminates_a_step_whose_result_is_the_next_row(tmp_path):
    arrays = {"observations": [[0.0], [1], [2], [3]], "actions": [[1.0]] * 4, "rewards": [0] * 4}
    episodes = read_npz(saved(tmp_path, arrays, terminals=[0, 0, 0, 1], masks=[1, 0, 1, 1]))
    assert summary(episodes) == [[0, 1, 2, 2, 3], [1, 1, 1], [2, 1], [True, False]]


def test_an_index_must_be_one_of_the_environments(tmp_path):
    env = as_batch(toys.Noise(Line.observation_space, spaces.Discrete(3)))
    whole = fitted(read_npz(saved(tmp_path, actions=[[0.0], [1], [2], [0]])), env)
    assert whole.actions.tolist() == [0, 1, 2, 0]
    for wrong in (3, 0.5):
        with pytest.raises(UsageError, match=r"in row 1, which Discrete\(3\) does not hold"):
            fitted(read_npz(saved(tmp_path, actions=[0, wrong, 0, 0])), env)


def test_an_observed_index_is_checked_too(tmp_path):
    env = as_batch(toys.Noise(spaces.Discrete(10), Line.action_space))
    arrays = {"observations": [0, 1, 2, 10], "next_observations": [1, 2, 3, 9]}
    with pytest.raises(UsageError, match="has 10 for the observation 'observation' in row 3"):
        fitted(read_npz(saved(tmp_path, **arrays)), env)


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([[0], [2], [1], [0]], spaces.Discrete(3)),
        ([[0, 1], [1, 2], [0, 0], [0, 0]], spaces.MultiDiscrete([2, 3])),
        (
            [[0.01, 30.0], [0.02, 90]] * 2,
            spaces.Box(np.float32([0.01, 30]), np.float32([0.02, 90])),
        ),
    ],
)
def test_the_action_space_follows_from_the_actions(tmp_path, actions, space):
    assert read_npz(saved(tmp_path, actions=actions)).action_space == space


def test_rounding_of_one_copy_of_the_observations_ends_no_episode(tmp_path):
    places = {key: np.add(D4RL[key], 0.1) for key in ("observations", "next_observations")}
    places["observations"] = places["observations"].astype(np.float16)
    assert read_npz(saved(tmp_path, **places)).lengths.tolist() == [3, 1]


@pytest.mark.parametrize("keep", [0, 100, -30])
def test_a_file_that_was_cut_short_is_named(tmp_path, keep):
    path = saved(tmp_path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(UsageError, match=r"Cannot read the dataset .*episodes.npz as an .npz file"):
        read_npz(path)


def test_a_dataset_beyond_memory_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for key in ("observations", "actions"):
            archive.writestr(f"{key}.npy", bytes(10**7))  # not even arrays
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**7)
    with pytest.raises(UsageError, match=r"holds 20 MB, .* but 10 MB of memory is available"):
        read_npz(tmp_path / "large.npz")


def test_a_checkpoint_of_format_2_knows_its_dataset_unless_that_is_now_read_otherwise(tmp_path):
    episodes = read_npz(saved(tmp_path))
    older = {DIGEST_KEY: np.frombuffer(episodes.digest(), np.uint8)}
    other = read_npz(saved(tmp_path, rewards=[0] * 4))
    corrected = digest_of(replace(other, corrections=["moved"]))
    for digest in (digest_of(episodes), corrected):
        check_same_dataset(older, digest, "a.npz")
    for state, digest in ((older, digest_of(other)), (digest_of(episodes), corrected)):
        with pytest.raises(UsageError, match="The dataset has changed"):
            check_same_dataset(state, digest, "a.npz")
