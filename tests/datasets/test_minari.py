import json
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import tf_hrl
from tests.datasets.test_demonstrations import recorded
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.minari_api import environment_settings
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.envs.factory import as_batch
from tf_hrl.graph import DatasetParameters, EnvironmentParameters

DATA = Path(__file__).parents[1] / "data/minari"


def read_minari(path):
    return read_dataset(DatasetParameters(path), EnvironmentParameters())


CONFIG = """
train.graph_manager = @BasicRLGraphManager()
DatasetParameters.offline = True
ScheduleParameters.steps_between_evaluation_periods = 100
TaskParameters.eager = True
AgentParameters.agent = @IQLAgent
IQLAgent.hidden_sizes = [4]
"""


def test_a_collected_dataset_trains_and_memory_holds_what_was_played(tmp_path):
    (tmp_path / "iql.gin").write_text(CONFIG)
    model = tf_hrl.Model(tmp_path / "iql.gin", dataset=DATA / "walk-v0")
    rows = recorded(model.graph)
    ends = [
        tf.concat(
            [x["observation_place"], tf.cast(x["observation_body_steps"], "float32")[:, None]], 1
        )
        for x in (rows.observation, rows.next_observation)
    ]
    action = model.graph.levels[0].output(rows.action)
    held = np.column_stack([ends[0], action, rows.reward, ends[1], rows.terminal])
    played = np.load(DATA / "played.npz")["steps"]
    assert 0 < played[:, -1].sum() < 5
    np.testing.assert_allclose(sorted(held.tolist()), sorted(played.tolist()), atol=1e-6)
    model.train(2, progress_bar=False)
    assert model.metrics[-1]["levels"][0]["updates"] == 2
    assert model.act({"place": np.zeros(2), "body": {"steps": 0}}).shape == (2,)


def test_an_id_is_looked_up_in_minaris_store_and_never_downloaded(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(DATA))
    assert read_minari("walk-v0").digest() == read_minari(str(DATA / "walk-v0/data")).digest()
    with pytest.raises(UsageError, match="Cannot read dataset absent-v0 as Minari's"):
        read_minari("absent-v0")


def written(folder, env, observations=None, has_infos=True):
    """A dataset of one episode of three steps."""
    folder.mkdir(exist_ok=True)
    env.action_space.seed(0)
    seen, infos = ([x] for x in env.reset(seed=0))
    actions = [env.action_space.sample() for _ in range(3)]
    for observation, *_, info in map(env.step, actions):
        seen, infos = [*seen, observation], [*infos, info]
    space = env.observation_space
    if observations is not None:
        seen, space = observations, spaces.Box(0, 255, observations.shape[1:], np.uint8)
    storage = MinariStorage.new(folder / "data", space, env.action_space, env.spec)
    storage.update_metadata({"dataset_id": "some-v0", "minari_version": minari.__version__})
    flags = {"rewards": [0.0] * 3, "terminations": [False] * 3, "truncations": [False, False, True]}
    stacked = {key: np.array([x[key] for x in infos]) for key in infos[0] if has_infos}
    episode = EpisodeBuffer(0, observations=np.array(seen), actions=actions, infos=stacked, **flags)
    storage.update_episodes([episode])
    return str(folder), infos


def test_masks_are_read_from_the_infos_and_needed_if_the_environment_has_them(tmp_path):
    taxi = gymnasium.make("Taxi-v4")
    path, infos = written(tmp_path / "with", taxi)
    episodes, env = read_minari(path), as_batch(taxi)
    masks = fitted(episodes, env).observations["action_mask"]
    np.testing.assert_equal(masks, [x["action_mask"] != 0 for x in infos])
    assert [x["prob"] for x in episodes.infos()] == [x["prob"] for x in infos[1:]]
    with pytest.raises(UsageError, match="gives action masks .* but dataset .* has none"):
        fitted(read_minari(written(tmp_path / "without", taxi, has_infos=False)[0]), env)


def test_a_dataset_of_another_environment_is_refused_unless_that_is_meant(tmp_path):
    path, _ = written(tmp_path, gymnasium.make("Pendulum-v1", g=2.0))
    for env, difference in [
        (EnvironmentParameters("MountainCarContinuous-v0"), "in 'Pendulum-v1', and not in 'Mount"),
        (EnvironmentParameters("Pendulum-v1"), "with g=2.0, and not 10.0"),
    ]:
        with pytest.raises(UsageError, match=f"was recorded {difference}"):
            read_dataset(DatasetParameters(path), env)
        assert read_dataset(DatasetParameters(path, check_environment=False), env).lengths == [3]
    own = EnvironmentParameters("Pendulum-v1", {"g": 2, "render_mode": "rgb_array"})
    assert read_dataset(DatasetParameters(path), own).lengths == [3]


def test_a_dataset_runs_no_code(tmp_path, monkeypatch):
    path, _ = written(tmp_path, gymnasium.make("Pendulum-v1"))
    (tmp_path / "named.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    about = json.loads((file := tmp_path / "data/metadata.json").read_text())
    about["env_spec"] = json.dumps(json.loads(about["env_spec"]) | {"entry_point": "named:Env"})
    file.write_text(json.dumps(about))
    read_dataset(DatasetParameters(path), EnvironmentParameters("Pendulum-v1"))
    del about["action_space"]
    file.write_text(json.dumps(about))
    with pytest.raises(UsageError, match="does not store its spaces"):
        read_minari(path)
    assert not (tmp_path / "ran").exists()


def test_an_object_brings_its_episodes_and_its_run_finds_them_again(tmp_path):
    (tmp_path / "iql.gin").write_text(CONFIG)
    whole = minari.MinariDataset(DATA / "walk-v0/data")
    ended = whole.filter_episodes(lambda episode: episode.terminations[-1])
    assert 0 < len(ended) < len(whole)
    model = tf_hrl.Model(tmp_path / "iql.gin", dataset=ended)
    model.save(tmp_path / "run")
    rewards = np.concatenate([episode.rewards for episode in ended])
    for graph in (model.graph, tf_hrl.load(tmp_path / "run").graph):
        np.testing.assert_allclose(sorted(recorded(graph).reward), sorted(rewards), rtol=1e-6)


def test_an_object_brings_its_environment_unless_one_was_chosen(tmp_path):
    path, _ = written(tmp_path, gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=7))
    dataset = minari.MinariDataset(Path(path, "data"))
    settings = {"TaskParameters.eager": True, "AgentParameters.memory_size": 10}
    task = tf_hrl.Model("td3", settings=settings, dataset=dataset).graph.env_params
    assert (task.env, task.kwargs, task.max_frames) == ("Pendulum-v1", {"g": 2.0}, 7)
    with pytest.raises(UsageError, match="was recorded with g=2.0"):
        tf_hrl.Model("td3", "Pendulum-v1", settings=settings, dataset=dataset)
    dataset.env_spec.kwargs["xml_file"] = "other.xml"
    assert environment_settings(dataset)["EnvironmentParameters.kwargs"] == {"g": 2.0}
    dataset.env_spec.id = "named:Env-v0"
    assert not environment_settings(dataset)


def test_codes_that_jpeg_has_changed_are_refused_and_images_are_not(tmp_path):
    codes = np.random.default_rng(0).integers(0, 10, (4, 32, 32), np.uint8)
    env = gymnasium.make("Pendulum-v1")
    with pytest.raises(UsageError, match="small codes .* jpeg_encoding=False"):
        read_minari(written(tmp_path / "codes", env, codes)[0])
    assert read_minari(written(tmp_path / "images", env, 25 * codes)[0]).lengths == [3]
