"""The examples in docs/extending.md and docs/hierarchies.md, run as a reader would."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.commands import command
from tf_hrl.runs import load_run
from tf_hrl.serving import load_policy

DOCS = Path(__file__).parents[1] / "docs"
BRIEF = """
train.report = False
EnvironmentParameters.num_envs = 2
ScheduleParameters.heatup_steps = 0
ScheduleParameters.evaluation_steps = 0
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(config, root, steps, *flags):
        Path("mine.gin").write_text(config + BRIEF)
        arguments = ["--gin_file", "mine.gin", "--root_dir", root, "--max_steps", steps, *flags]
        assert command("train", *arguments) == 0
        return json.loads(Path(root, "metrics.jsonl").read_text().splitlines()[-1])

    return run


def test_a_users_own_parts_train_compiled_and_export(train):
    for source in blocks("extending.md", "python"):
        Path(source.split()[1]).write_text(source)
    config = "".join(blocks("extending.md", "gin")) + "strayed.radius = 0.5\n"

    line = train(config, "run", 200)
    assert line["levels"][1]["loss"] > 0
    assert line["episode_length"] < 50  # the condition cuts episodes short

    graph = load_run("run")
    manager, worker = graph.levels
    assert (type(worker.agent).__name__, worker.agent.noise) == ("NoisyQ", 0.2)
    assert toys.simulator(graph).friction == 0.1
    assert worker.in_action_space.distance(tf.zeros([1, 2]), tf.ones([1, 2])) == 2
    assert manager.relabellers[1].cost == 5
    observation = np.float32([[np.e - 1, 1 - np.e, 0, 0]])
    features = manager.input.features({"observation": tf.constant(observation)})
    np.testing.assert_allclose(features.vector, [[1, -1, 0, 0]], atol=1e-6)

    policy = load_policy("run")
    assert set(policy.act(observation)[0]) <= {-1, 0, 1}
    wanted = observation[:, :2] + manager.output(manager.agent.act(features, None))
    np.testing.assert_allclose(policy.directives["directive_1"], wanted, atol=1e-4)


def test_the_configs_of_the_hierarchies_page_train(train):
    her, conditions, worker, reuse = blocks("hierarchies.md", "gin")
    assert train(her, "runs/her", 4, "--eager")["levels"][0]["relabel_rate"] > 0.5
    assert train(conditions + "every_n_steps.n = 1", "runs/short", 2, "--eager")["episodes"] == 2
    train(worker, "runs/worker", 2, "--eager")
    assert "updates" not in train(reuse, "runs/reuse", 2, "--eager")["levels"][1]
