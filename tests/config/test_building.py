import re
import sys
from pathlib import Path

import gin.config
import pytest

from tf_hrl import cond_fn
from tf_hrl.agents import SACAgent, TD3Agent
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import EnvironmentEpisodes, EnvironmentSteps

MANUAL = Path(__file__).parents[2] / "docs/gin.md"
EXAMPLE = re.search(r"```gin\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds the graph manager of a file that includes the manual's example."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "example.gin").write_text(EXAMPLE)

    def build(text="", *params):
        (tmp_path / "mine.gin").write_text(f"include 'example.gin'\n{text}")
        plan = plan_config(read_config([tmp_path / "mine.gin"], params))
        return Builder(plan).build(plan.root).graph_manager

    return build


def test_uncalled_references_keep_their_scope_and_bindings(build):
    graph = build(
        "TD3Agent.exploration_noise = 0.2\nTD3Agent.batch_size = 1e2\n"
        "EnvironmentParameters.step_cond_fn = @store/every_n_steps\nstore/every_n_steps.n = 7"
    )
    top, bottom = (level.agent for level in graph.agents_params)
    assert (top.func, top.keywords) == (TD3Agent, {"exploration_noise": 0.3, "batch_size": 100})
    assert bottom.keywords["exploration_noise"] == 0.2
    condition = graph.env_params.step_cond_fn
    assert (condition.func, condition.keywords) == (cond_fn.every_n_steps, {"n": 7})
    assert gin.config_str() == ""


def test_parameter_classes_are_built_from_their_own_bindings(build):
    graph = build(
        "STEPS = 1e6\nScheduleParameters.improve_steps = %STEPS\n"
        "ScheduleParameters.evaluation_steps = @eval/EnvironmentEpisodes()\n"
        "eval/EnvironmentEpisodes.num_steps = 3\nPresetValidationParameters.threshold = 1"
    )
    assert graph.schedule_params.improve_steps == EnvironmentSteps(1_000_000)
    assert graph.schedule_params.evaluation_steps == EnvironmentEpisodes(3)
    assert graph.preset_validation_params.threshold == 1
    assert graph.env_params.env == "tf_hrl/PointMaze-v0"


def test_levels_are_in_the_scope_of_their_name_without_saying_so(build):
    listed = build("HRLGraphManager.agents_params = [@AgentParameters(), @AgentParameters()]")
    assert [len(level.relabellers) for level in listed.agents_params] == [1, 0]
    flat = build("train.graph_manager = @BasicRLGraphManager()")
    assert flat.agent_params.agent.keywords == {"exploration_noise": 0.3}


def test_an_override_may_leave_an_earlier_files_bindings_unused(build):
    swap = "AgentParameters.agent = @SACAgent"
    for graph in (build(swap), build("TD3Agent.tau = 0.1", swap)):
        assert [level.agent for level in graph.agents_params] == [SACAgent, SACAgent]
    with pytest.raises(UsageError, match="Nothing uses TD3Agent.tau"):
        build(f"TD3Agent.tau = 0.1\n{swap}")


def test_a_users_subclass_takes_its_own_and_its_bases_parameters(build, tmp_path):
    (tmp_path / "bolder_agents.py").write_text(
        "import gin\nfrom tf_hrl.agents import TD3Agent\n"
        "gin.constant('bolder_agents.SMALL', 0.25)\n"
        "@gin.configurable\nclass Bolder(TD3Agent):\n"
        "    def __init__(self, spaces, repeats=1, **kwargs): ...\n"
        "class Plain(TD3Agent): ...\n"
    )
    use = "import bolder_agents\nlevel_1/AgentParameters.agent = @Bolder\n"
    agent = build(use + "Bolder.repeats = 1e3\nBolder.tau = %SMALL").agents_params[1].agent
    assert repr(dict(agent.keywords)) == "{'repeats': 1000, 'tau': 0.25}"
    with pytest.raises(UsageError, match="Did you mean tau"):
        build(use + "Bolder.tua = 1")
    with pytest.raises(UsageError, match="Decorate it with @gin.configurable in bolder_agents"):
        build(use + "Plain.tau = 1")
