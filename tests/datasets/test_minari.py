from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_hrl
from tests.datasets.test_demonstrations import recorded
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.minari_api import read_minari

DATA = Path(__file__).parents[1] / "data/minari"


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
    with pytest.raises(UsageError, match="no .npz file, and Minari cannot read it"):
        read_minari("absent-v0")
