"""How a `Model`'s Python values reach its graph, and what a stored config has of them."""

import gymnasium
import numpy as np
import pytest

import tf_hrl
from tests import toys
from tests.api.tiny import bits, tiny
from tests.commands import command
from tf_hrl.agents import SACAgent
from tf_hrl.api.values import apply_arguments, base_config
from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationClipping
from tf_hrl.graph import BasicRLGraphManager, EnvironmentEpisodes, EnvironmentParameters
from tf_hrl.runs.configured import RunConfig


def planned(config="td3", env=None, seed=None, settings=None):
    """A run whose graph is not built."""
    config = base_config(config)
    apply_arguments(config, env, seed, settings)
    return RunConfig(config)


def test_what_gin_can_write_comes_back_from_the_text_alone():
    settings = {
        "level_1/AgentParameters.agent": SACAgent,
        "SACAgent.discount": np.float64(0.5),
        "GoalSpace.low": np.array([-1.0, -2.0]),
        "level_0/AgentParameters.relabellers": ["@SubgoalTesting()"],
        "AgentParameters.input_filter": [ObservationClipping(-3, 4)],
        "ScheduleParameters.heatup_steps": EnvironmentEpisodes(7),
        "EnvironmentParameters.kwargs": {"name": "@text"},
    }
    run = planned("hiro", toys.GymCounter, 4, settings)
    text = run.text()
    assert "EnvironmentParameters.env = %tests.toys.GymCounter" in text
    for each in (run, RunConfig(read_config([], [text]))):
        graph, (manager, worker) = (
            each.settings.graph_manager,
            each.settings.graph_manager.agents_params,
        )
        assert (graph.env_params.env, each.settings.seed) == (toys.GymCounter, 4)
        assert graph.env_params.kwargs == {"name": "@text"}
        assert (worker.agent.func, worker.agent.keywords["discount"]) == (SACAgent, 0.5)
        assert list(worker.in_action_space.low) == [-1, -2]
        assert type(manager.relabellers[0]).__name__ == "SubgoalTesting"
        assert (worker.input_filter[0].low, worker.input_filter[0].high) == (-3, 4)
        assert graph.schedule_params.heatup_steps == EnvironmentEpisodes(7)


def test_anything_else_is_asked_for_again(tmp_path, caplog, capsys):
    given = {"AgentParameters.agent": lambda spaces: toys.SMALL_AGENTS["sac"](spaces)}
    without = {"EnvironmentParameters.max_frames": 2, "TaskParameters.eager": True}
    model = tf_hrl.Model("td3", settings=given | without | {"AgentParameters.memory_size": 9})
    model.save(tmp_path)
    assert "config.gin cannot hold AgentParameters.agent" in caplog.text
    with pytest.raises(UsageError, match=r"Pass them again.*\n  AgentParameters.agent, in .*line"):
        tf_hrl.load(tmp_path)
    assert bits(tf_hrl.load(tmp_path, settings=given)) == bits(model)
    assert command("export", "--root_dir", tmp_path) == 2
    assert "Pass them again" in capsys.readouterr().err
    assert command("evaluate", "--root_dir", tmp_path, "--episodes", 1) == 0


def test_a_graph_manager_is_a_config_and_stays_unbuilt():
    graph = BasicRLGraphManager(toys.level("td3"), EnvironmentParameters("Pendulum-v1"))
    first, second = (tf_hrl.Model(graph, seed=seed) for seed in (0, 1))
    assert bits(first) != bits(second)
    assert not hasattr(graph, "levels")
    assert repr(first).startswith("<Model of TD3Agent, seed 0, at step 0>")
    with pytest.raises(UsageError, match="its own env_params"):
        tf_hrl.Model(graph, env="CartPole-v1")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"config": "hirro"}, "Did you mean hiro?"),
        ({"config": SACAgent}, "config must be a preset's name"),
        ({"env": 3}, "env must be a gymnasium id"),
        ({"seed": -1}, "in seed=-1"),
        ({"settings": ["TD3Agent.tau = 1"]}, "settings must be a dict"),
        ({"settings": {"TD3Agent.tau = 1": 1}}, "the left side of a binding"),
        ({"settings": {"TD3Agent.tua": 1}}, r"mean tau\?\n  in settings\['TD3Agent.tua'\]"),
        ({"settings": {"TD3Agent.tau": "low"}}, "must be a number"),
        ({"settings": {"SACAgent.discount": 0.5}}, "Did you mean TD3Agent.discount"),
    ],
)
def test_a_mistake_is_located(arguments, advice):
    with pytest.raises(UsageError, match=advice):
        planned(**arguments)


def test_an_instance_cannot_be_several_environments():
    with pytest.raises(UsageError, match="makes a new one on each call"):
        tiny(gymnasium.make("Pendulum-v1"), {"EnvironmentParameters.num_envs": 4})
