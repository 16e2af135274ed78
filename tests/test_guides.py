"""The examples in the README, docs/extending.md and docs/hierarchies.md."""

import re
import sys
from pathlib import Path
from unittest import mock

import gin
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.commands import command
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import Callback, TaskParameters
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy

DOCS = Path(__file__).parents[1] / "docs"
BRIEF = """
train.report = False
EnvironmentParameters.num_envs = 2
ScheduleParameters.heatup_steps = 0
ScheduleParameters.evaluation_steps = 0
"""
# The built-in manager is not the subject, and this one compiles sooner.
CHEAP = """
TD3Agent.hidden_sizes = [8]
TD3Agent.policy_delay = 1
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


class LastLine(Callback):
    def on_metrics(self, graph, line):
        self.line = line


def build(config):
    Path("mine.gin").write_text(config + BRIEF)
    plan = plan_config(read_config(["mine.gin"]))
    return Builder(plan).build(plan.root).graph_manager


def last_line(config, steps):
    """Trains without a run folder, so that no time goes on an export."""
    graph = build(config).create_graph(TaskParameters(eager=True))
    graph.improve([metrics := LastLine()], max_steps=steps)
    return metrics.line


def train_own_parts(page, package):
    """Two pages have modules and classes of the same names, so the modules get a prefix."""
    for source in blocks(page, "python"):
        Path(package + source.split()[1]).write_text(
            source.replace("from my_", f"from {package}my_")
        )
    config = "".join(blocks(page, "gin")).replace("import my_", f"import {package}my_")
    with mock.patch.object(gin.config, "_REGISTRY", gin.config._REGISTRY.copy()):
        graph = build(config + "strayed.radius = 0.5\n" + CHEAP)
    graph.improve([metrics := LastLine()], max_steps=200)
    assert metrics.line["levels"][1]["loss"] > 0
    assert metrics.line["episode_length"] < 50  # the condition cuts episodes short
    return graph, metrics


def test_a_users_own_parts_train_compiled_and_export():
    graph, _ = train_own_parts("extending.md", "")
    manager, worker = graph.levels
    parts = worker.agent, worker.in_action_space, *manager.relabellers
    assert [type(x).__name__ for x in parts] == ["NoisyQ", "Heading", "Effort"]

    observation = np.float32([[np.e - 1, 1 - np.e, 0, 0]])
    features = manager.input.features({"observation": tf.constant(observation)})
    np.testing.assert_allclose(features.vector, [[1, -1, 0, 0]], atol=1e-6)
    policy = load_policy(export_policy(graph.policy, Path("policy")))
    assert set(policy.act(observation, is_first=True)[0]) <= {-1, 0, 1}
    wanted = manager.output(manager.agent.act(features, None))
    np.testing.assert_allclose(policy.directives["directive_1"], wanted, atol=1e-4)


@pytest.mark.slow
def test_the_parts_of_the_released_guide_still_train_and_export():
    graph, metrics = train_own_parts("../tests/data/release/extending.md", "released_")
    manager, worker = graph.levels
    assert (type(worker.agent).__name__, worker.agent.noise) == ("StickyQ", 0.2)
    assert metrics.line["levels"][0]["novelty_places"] >= 1
    assert toys.simulator(graph).friction == 0.1
    assert worker.in_action_space.distance(tf.zeros([1, 2]), tf.ones([1, 2])) == 2
    assert manager.relabellers[1].cost == 5
    observation = np.float32([[np.e - 1, 1 - np.e, 0, 0]])
    features = manager.input.features({"observation": tf.constant(observation)})
    np.testing.assert_allclose(features.vector, [[1, -1, 0, 0]], atol=1e-6)

    policy = load_policy(export_policy(graph.policy, Path("policy")))
    assert set(policy.act(observation, is_first=True)[0]) <= {-1, 0, 1}
    wanted = observation[:, :2] + manager.output(manager.agent.act(features, None))
    np.testing.assert_allclose(policy.directives["directive_1"], wanted, atol=1e-4)


def test_the_configs_of_the_hierarchies_page_train():
    conditions, worker, reuse = blocks("hierarchies.md", "gin")
    assert last_line(conditions + "every_n_steps.n = 1", 2)["episodes"] == 2
    Path("worker.gin").write_text(worker + BRIEF)
    flags = ["--root_dir", "runs/worker", "--max_steps", 2, "--eager"]
    assert command("train", "--gin_file", "worker.gin", *flags) == 0
    assert "updates" not in last_line(reuse, 2)["levels"][1]


def test_the_config_of_the_planners_page_has_a_manager_above_the_planner():
    (config,) = blocks("planner.md", "gin")
    graph = build(config + "GoalSpace.low = -2\nGoalSpace.high = 2\n").create_graph()
    kinds = [type(level.agent).__name__ for level in graph.levels]
    assert kinds == ["TD3Agent", "PlanningAgent", "TD3Agent"]


def test_the_config_of_the_readme_is_hiro():
    (config,) = blocks("../README.md", "gin")
    manager, worker = build(config).agents_params
    assert type(manager.relabellers[0]).__name__ == "OffPolicyCorrection"
    assert worker.in_action_space.relative
