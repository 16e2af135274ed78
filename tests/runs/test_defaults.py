"""The defaults that config.gin records."""

import dataclasses

import pytest

from tf_hrl.config.building import Builder
from tf_hrl.config.presets import presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.registry import PRIVATE_SETTINGS
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import ScheduleParameters
from tf_hrl.runs.defaults import implicit_filters
from tf_hrl.runs.resuming import differences
from tf_hrl.runs.stored_config import config_text

OWN_CODE = """
import gin, gymnasium
from tf_hrl.filters import ObservationClipping, RewardRescale

@gin.configurable
def defaults_env(gravity=9.0):
    env = gymnasium.make("Pendulum-v1", g=gravity)
    env.unwrapped.default_input_filter = [ObservationClipping(-0.5), RewardRescale(factor=2)]
    return env
"""
OWN_CONFIG = """
import own_defaults
train.graph_manager = @BasicRLGraphManager()
AgentParameters.agent = @TD3Agent
TD3Agent.hidden_sizes = [2]
AgentParameters.memory_size = 10
EnvironmentParameters.env = @defaults_env
"""


def planned(text):
    return plan_config(read_config([], [text]))


@pytest.mark.parametrize("name", presets())
def test_a_presets_stored_config_means_the_same_and_is_stored_the_same_again(name):
    plan = plan_config(read_config([name]))
    text = config_text(plan, [])
    again = planned(text)
    assert differences(again, plan) == differences(plan, again) == []
    assert sorted(config_text(again, []).splitlines()) == sorted(text.splitlines())
    Builder(again).build(again.root)


def test_every_field_of_the_parameter_classes_is_recorded_though_nothing_binds_them():
    text = config_text(planned("train.graph_manager = @BasicRLGraphManager()"), [])
    plan = planned(text)
    settings = Builder(plan).build(plan.root)
    graph, defaults = settings.graph_manager, text.partition("# Defaults")[2]
    assert graph.schedule_params == ScheduleParameters()
    for made in (
        *(graph.agent_params, graph.env_params, graph.schedule_params, graph.vis_params),
        *(graph.preset_validation_params, settings.task_parameters),
    ):
        for field in dataclasses.fields(made):
            setting = f"{type(made).__name__}.{field.name}"
            assert (f"\n{setting} = " in defaults) == (setting not in PRIVATE_SETTINGS)
    assert "\ntrain.reading_version = 3\n" in defaults


def test_a_recorded_default_gives_way_to_a_flag():
    plan = planned(
        config_text(plan_config(read_config(["hiro"])), []) + "TD3Agent.huber_loss = True"
    )
    levels = Builder(plan).build(plan.root).graph_manager.agents_params
    assert [level.agent.keywords["huber_loss"] for level in levels] == [True, True]


def test_the_filters_that_a_level_took_from_the_environment_are_recorded(tmp_path):
    (tmp_path / "own_defaults.py").write_text(OWN_CODE)
    (tmp_path / "own.gin").write_text(OWN_CONFIG)
    plan = plan_config(read_config([tmp_path / "own.gin"]))
    builder = Builder(plan)
    graph = builder.build(plan.root).graph_manager.create_graph()
    graph.close()
    text = config_text(plan, implicit_filters(graph, builder, plan.registry))

    again = planned(text)
    clipping, rescale = Builder(again).build(again.root).graph_manager.agent_params.input_filter
    assert (clipping.low, clipping.high, rescale.factor) == (-0.5, float("inf"), 2)
    assert [then.name for then, _ in differences(again, plan)] == ["module_paths", "input_filter"]
