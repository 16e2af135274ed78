"""The same episodes in each format's own layout, and what is particular to each format."""

import json

import h5py
import minari
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from pyarrow import parquet

from tests import toys
from tests.commands import command
from tests.datasets.files import D4RL, Line, saved
from tests.datasets.test_demonstrations import build, listed, recorded
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.envs.factory import as_batch
from tf_hrl.graph import DatasetParameters, EnvironmentParameters

# LeRobot keeps no observation after the last action, so the terminating step here stays in place.
EPISODES = [
    {"places": [0, 1, 1.5, 2], "actions": [1, 0.5, 0.5], "rewards": [1, 2, 3], "ends": False},
    {"places": [10, 9, 9], "actions": [-1, 0], "rewards": [4, 5], "ends": True},
]
ROWS = [
    [0, 1, 1, 1, 0],
    [1, 0.5, 2, 1.5, 0],
    [1.5, 0.5, 3, 2, 0],
    [10, -1, 4, 9, 0],
    [9, 0, 5, 9, 1],
]


def column(values):
    return np.float32(values)[:, None]


def steps(episode):
    places, is_last = column(episode["places"]), np.arange(len(episode["actions"]))[::-1] == 0
    return {
        "observations": places[:-1],
        "next_observations": places[1:],
        "actions": column(episode["actions"]),
        "rewards": np.float32(episode["rewards"]),
        "terminals": is_last & episode["ends"],
        "timeouts": is_last & (not episode["ends"]),
    }


def table():
    return {key: np.concatenate([steps(x)[key] for x in EPISODES]) for key in D4RL}


def as_hdf5(folder, arrays):
    with h5py.File(folder / "episodes.hdf5", "w") as file:
        file.update(arrays)
    return folder / "episodes.hdf5"


def npz(folder):
    return saved(folder, table())


def d4rl(folder):
    return as_hdf5(folder, table() | {"infos/qpos": np.arange(5), "metadata/algorithm": "SAC"})


def robomimic(folder, all_done=False):
    arrays = {"mask/train": np.array(["demo_2"], "S")}
    for number, x in zip((2, 10), map(steps, EPISODES), strict=True):
        own = {
            "obs/object": x["observations"].astype(float),
            "next_obs/object": x["next_observations"].astype(float),
            "dones": np.int64(x["terminals"] | (x["timeouts"] & all_done)),
            "states": np.zeros((len(x["actions"]), 7)),
        } | {key: x[key].astype(float) for key in ("actions", "rewards")}
        arrays |= {f"data/demo_{number}/{key}": values for key, values in own.items()}
    return as_hdf5(folder, arrays)


def npz_folder(folder):
    for number, episode in zip((2, 10), EPISODES, strict=True):
        arrays = steps(episode) | {"observations": column(episode["places"])}
        del arrays["next_observations"]
        np.savez(folder / f"episode_{number}.npz", **arrays)
    return folder


def exorl(folder):
    for number, x in enumerate(EPISODES):
        later = {"action": x["actions"], "reward": x["rewards"], "discount": ~steps(x)["terminals"]}
        arrays = {key: column([key == "discount", *values]) for key, values in later.items()}
        np.savez(folder / f"episode_{number}.npz", observation=column(x["places"]), **arrays)
    return folder


def lerobot(folder, version=3, **changes):
    tables, vector = [], pa.list_(pa.float32(), 1 if version == 3 else -1)
    for number, x in enumerate(EPISODES):
        count = len(x["places"]) - x["ends"]
        columns = {
            "observation.state": pa.array(column(x["places"][:count]).tolist(), vector),
            "action": pa.array(column([*x["actions"], 0][:count]).tolist(), vector),
            "next.reward": np.float32([*x["rewards"], 0][:count]),
            "next.done": np.arange(count) == count - 1,
            "next.success": (np.arange(count) == count - 1) & x["ends"],
            "episode_index": [number] * count,
            "frame_index": range(count),
        }
        tables.append(pa.table(columns | (changes if number else {})))
    (chunk := folder / "data/chunk-000").mkdir(parents=True)
    if version == 3:
        parquet.write_table(pa.concat_tables(tables), chunk / "file-000.parquet", row_group_size=3)
    for number, own in enumerate(tables if version == 2 else ()):
        parquet.write_table(own, chunk / f"episode_{number:06}.parquet")
    kinds = dict(zip(columns, ["float32"] * 3 + ["bool"] * 2 + ["int64"] * 2, strict=True))
    features = {key: {"dtype": kind, "shape": [1]} for key, kind in kinds.items()}
    features["observation.images.top"] = {"dtype": "video", "shape": [96, 96, 3]}
    info = {"codebase_version": f"v{version}.0", "total_episodes": 2, "features": features}
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def lerobot_2(folder):
    return lerobot(folder, 2)


def minari_folder(folder, data_format="hdf5", space=Line.action_space, nest=lambda x: x):
    storage = MinariStorage.new(folder / "data", Line.observation_space, space, None, data_format)
    storage.update_metadata({"dataset_id": "line-v0", "minari_version": minari.__version__})
    for number, episode in enumerate(EPISODES):
        x, places = steps(episode), column(episode["places"])
        flags = {"terminations": x["terminals"], "truncations": x["timeouts"]}
        own = {"observations": places, "actions": nest(x["actions"]), "rewards": x["rewards"]}
        storage.update_episodes([EpisodeBuffer(number, **own, **flags)])
    return folder


def minari_arrow(folder):
    return minari_folder(folder, "arrow")


def read(path, **options):
    return read_dataset(DatasetParameters(str(path), **options), EnvironmentParameters())


WRITERS = [npz, d4rl, robomimic, npz_folder, exorl, lerobot, lerobot_2, minari_folder, minari_arrow]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_rows_in_memory(tmp_path, write):
    path = write(tmp_path)
    rows = recorded(build([toys.level(toys.Scripted)], path))
    before, after = (x["observation"] for x in (rows.observation, rows.next_observation))
    assert listed(before, rows.action, rows.reward, after, rows.terminal) == ROWS
    assert read(path).rewards.tolist() == [1, 2, 3, 4, 5]
    assert read(path, episodes=1).rewards.tolist() == [1, 2, 3]
    assert read(path, episodes=[1]).rewards.tolist() == [4, 5]
    with pytest.raises(UsageError, match="has the number 2, but the dataset has 2 episodes"):
        read(path, episodes=[0, 2])


def test_an_unfinished_recording_does_not_make_time_limits_terminal(tmp_path):
    for number, dones in enumerate([[0, 0, 1], [0, 0, 1], [0, 0]]):
        steps = dict.fromkeys(("observations", "actions"), column(np.zeros(len(dones))))
        np.savez(tmp_path / f"episode_{number}.npz", **steps, rewards=dones, dones=dones)
    assert "its longest episodes" in read(tmp_path).doubt


def test_done_at_every_end_needs_the_setting_only_to_learn_from_rewards(tmp_path):
    path = robomimic(tmp_path, all_done=True)
    with pytest.raises(
        UsageError, match="flags the last row of its longest episodes.*'terminations'"
    ):
        build([toys.level("td3")], path)
    rows = recorded(build([toys.level("td3")], path, terminals="terminations"))
    assert rows.terminal.numpy().tolist() == [0, 0, 1, 0, 1]
    quick = "--gin_param=BCAgent.hidden_sizes = [2]", "--gin_param=train.report = False", "--eager"
    run = "--root_dir", tmp_path / "run", "--max_steps=1"
    assert command("train", "--gin_file=gcbc", "--dataset", path, *quick, *run) == 0


def test_check_says_how_a_dataset_is_read(tmp_path, capsys):
    assert command("check", "--dataset", lerobot(tmp_path)) == 0
    report = " ".join(capsys.readouterr().out.split())
    for fact in (
        "is read as LeRobot v3.0",
        "state float32 (1,) 0 to 10",
        "5 steps in 2 episodes, of 2 to 3 steps each",
        "1 terminated, and 1 were cut off",
        "the videos and images are left out: observation.images.top",
    ):
        assert fact in report
    assert command("check", "--dataset", tmp_path, "--env=Pendulum-v1") == 2
    assert "but the environment's are (3,)" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["link", "virtual", "storage"])
@pytest.mark.parametrize("write", [d4rl, minari_folder])
def test_no_other_file_is_read(tmp_path, write, kind):
    (tmp_path / "own").mkdir()
    other, path = as_hdf5(tmp_path, {"x": np.ones(3)}), write(tmp_path / "own")
    name, key = (path, "rewards")
    if path.is_dir():
        name, key = path / "data/main_data.hdf5", "episode_0/rewards"
    with h5py.File(name, "a") as file:
        del file[key]
        if kind == "link":
            file[key], file["z"] = h5py.SoftLink("/z/x"), h5py.ExternalLink(other, "/")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((3,), float)
            layout[:] = h5py.VirtualSource(other, "x", (3,))
            file.create_virtual_dataset(key, layout)
        else:
            file.create_dataset(key, (3,), "u1", external=str(other))
    with pytest.raises(UsageError, match="from another file, and no other file is read"):
        read(path)


def test_infos_follow_their_steps(tmp_path):
    path = as_hdf5(tmp_path, table() | {"infos/a/b": np.arange(5)})
    assert list(read(path, episodes=[1]).infos()) == [{"a": {"b": 3}}, {"a": {"b": 4}}]
    for number, x in enumerate(map(steps, EPISODES)):
        del x["next_observations"]  # So the first episode loses its last step.
        np.savez(tmp_path / f"{number}.npz", **x, **{"infos/paid": x["rewards"]})
    assert [x["paid"] for x in read(tmp_path).infos()] == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, np.nan]}, "in 1.npz, has NaN.* 'rewards' in row 1"),
        ({"rewards": None}, r"in 1.npz, has nothing for 'rewards', where the first episode has"),
        ({"actions": np.ones((2, 2))}, r"in 1.npz, has rows of shape \(2,\) for 'actions'"),
        ({"timeouts": [1, 0], "terminals": [0, 0]}, "must be one episode, .* in row 0"),
        ({"next_observations": [[5], [9]]}, "must be one episode, .* in row 0"),
        ({"observations": [[np.inf], [9]]}, r"has \[inf\] for the observation .* in 1.npz, row 0"),
    ],
)
def test_a_bad_episode_is_named(tmp_path, changes, message):
    np.savez(tmp_path / "0.npz", **steps(EPISODES[0]))
    saved(tmp_path, steps(EPISODES[1]), **changes).rename(tmp_path / "1.npz")
    with pytest.raises(UsageError, match=message):
        fitted(read(tmp_path), as_batch(toys.Noise(spaces.Box(0, 20, (1,)), Line.action_space)))


def test_episodes_of_whole_numbers_do_not_round_the_later_ones(tmp_path):
    for number, rewards in enumerate(([1, 2], [0.5, 0.25])):
        np.savez(tmp_path / f"{number}.npz", **steps(EPISODES[1]) | {"rewards": rewards})
    assert read(tmp_path).rewards.tolist() == [1, 2, 0.5, 0.25]


def test_damaged_or_partial_downloads_are_named(tmp_path, caplog):
    (path := d4rl(tmp_path)).write_bytes(path.read_bytes()[:500])
    with pytest.raises(UsageError, match="Cannot read the dataset .* as HDF5"):
        read(path)
    with pytest.raises(UsageError, match="Cannot read 'action' in .*: its rows differ in length"):
        read(lerobot(tmp_path / "ragged", 2, action=[[], [1.0, 0.0]]))
    last = lerobot(tmp_path, 2) / "data/chunk-000/episode_000001.parquet"
    last.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UsageError, match="episode_000001.parquet.* Git LFS"):
        read(tmp_path)
    last.unlink()
    assert read(tmp_path).lengths.tolist() == [3]
    assert "only 1 of the 2 episodes that it lists are there" in caplog.text


def test_raw_robomimic_demonstrations_are_told_what_they_lack(tmp_path):
    arrays = {f"data/demo_0/{key}": np.ones((2, 1)) for key in ("states", "actions")}
    with pytest.raises(UsageError, match="dataset_states_to_obs"):
        read(as_hdf5(tmp_path, arrays))


@pytest.mark.parametrize(
    ("entries", "widths", "keys", "expected"),
    [
        ({"a": [1], "b": [2]}, {"b": 1, "a": 1}, None, [[1], [2]]),
        ({"a": [1, 2], "b": [3]}, {"x": 1, "y": 2}, None, [[3], [1, 2]]),
        ({"a": [1], "b": [2]}, {"x": 1, "y": 1}, None, None),
        ({"a": [1], "b": [2]}, {"x": 1, "y": 1}, ["b", "a"], [[2], [1]]),
        ({"a": [1, 2], "b": [3]}, {"x": 3}, None, None),
        ({"a": [1, 2], "b": [3], "c": [4]}, {"x": 3}, ["b", "a"], [[3, 1, 2]]),
        (
            {"ag": [1], "g": [2], "obs": [3]},
            {"achieved_goal": 1, "desired_goal": 1, "observation": 1},
            ["ag", "g", "obs"],
            [[1], [2], [3]],
        ),
    ],
)
def test_observations_match_by_key_or_where_no_guess_is_needed(
    tmp_path, entries, widths, keys, expected
):
    arrays = {f"observations/{key}": np.float32([x, x]) for key, x in entries.items()}
    episodes = read(saved(tmp_path, arrays, actions=[[0.0]], timeouts=[1]), observation_keys=keys)
    space = spaces.Dict({key: spaces.Box(0, 9, (width,)) for key, width in widths.items()})
    env = as_batch(toys.Noise(space, Line.action_space))
    if expected:
        assert [x[0].tolist() for x in fitted(episodes, env).observations.values()] == expected
    else:
        with pytest.raises(UsageError, match="DatasetParameters.observation_keys"):
            fitted(episodes, env)


def test_actions_in_parts_keep_their_nesting(tmp_path):
    parts = {"actions": None, "actions/arm/x": D4RL["actions"], "actions/grip": [0, 1, 1, 0]}
    episodes = read(saved(tmp_path, **parts))
    assert tf.nest.map_structure(np.shape, episodes.actions) == {"arm": {"x": (4, 1)}, "grip": (4,)}
    assert episodes.action_space["grip"] == spaces.Discrete(2)
    with pytest.raises(UsageError, match="has actions in several parts"):
        fitted(episodes, as_batch(Line()))
    pair = spaces.Tuple([Line.action_space] * 2)
    same, opposite = read(minari_folder(tmp_path, space=pair, nest=lambda x: (x, -x))).actions
    assert same[:, 0].tolist() == (-opposite[:, 0]).tolist() == [1, 0.5, 0.5, -1, 0]
