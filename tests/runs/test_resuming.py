"""Which commands may resume a run, and the config that is then in force. Nothing is trained."""

from pathlib import Path

import pytest

from tf_hrl.agents import TD3Agent
from tf_hrl.config import presets
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import EnvironmentEpisodes, TrainingSteps
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.resuming import Resumption, origins, preset_names
from tf_hrl.runs.stored_config import plan_run, plan_stored, write_stored

PRESET = """
train.graph_manager = @BasicRLGraphManager()
EnvironmentParameters.env = 'Pendulum-v1'
AgentParameters.agent = @TD3Agent
AgentParameters.input_filter = [@ObservationNormalization()]
DISCOUNT = 0.9
TD3Agent.discount = %DISCOUNT
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 3
"""


class Run:
    """A folder with a record and a config, begun from a preset that a test can retune."""

    def __init__(self, root):
        self.preset, self.folder = root / "presets/mine.gin", RunFolder(root / "run")
        self.preset.parent.mkdir()
        self.preset.write_text(PRESET)

    def begin(self, *params):
        config = read_config([self.preset], params)
        self.folder.write_record(origins(config, plan_run(config)))
        write_stored(self.folder, plan_run(config), [])

    def begin_in_format_1(self):
        self.folder.root.mkdir()
        self.folder.record.write_text('{"format_version": 1}')
        self.folder.config.write_text(PRESET)

    def retune(self, *lines):
        self.preset.write_text(PRESET + "\n".join(lines))

    def resume(self, *params):
        config = read_config([self.preset], params)
        wanted, record = plan_run(config), self.folder.read_record()
        stored = plan_stored(self.folder, wanted)
        resumption = Resumption(stored, wanted, record, preset_names(config))
        self.notes, plan = " ".join(resumption.check(self.folder)), resumption.plan()
        write_stored(self.folder, plan, [])
        self.folder.write_record(record | resumption.origins())
        return Builder(plan).build(plan.root).graph_manager


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "presets_dir", lambda: tmp_path / "presets")
    return Run(tmp_path)


def test_binding_a_default_or_spelling_a_value_otherwise_changes_nothing(run):
    run.begin("ScheduleParameters.heatup_steps = 10")
    stored = run.folder.config.read_text()
    run.resume(
        "level_0/TD3Agent.tau = 5e-3",
        "TD3Agent.hidden_sizes = [256, 256.0]",
        "EnvironmentParameters.step_cond_fn = @true_fn",
        "ScheduleParameters.heatup_steps = @a/EnvironmentSteps()",
        "a/EnvironmentSteps.num_steps = 10",
        "ScheduleParameters.steps_between_evaluation_periods = @b/EnvironmentEpisodes()",
        "b/EnvironmentEpisodes.num_steps = 50",
    )
    assert run.notes == ""
    assert sorted(run.folder.config.read_text().splitlines()) == sorted(stored.splitlines())


def test_an_unbound_setting_takes_the_runs_value_whatever_the_default_is_now(run, monkeypatch):
    run.begin("TD3Agent.batch_size = 7")
    monkeypatch.setitem(TD3Agent.__init__.__kwdefaults__, "tau", 0.5)
    agent = run.resume().agent_params.agent
    assert (agent.keywords["batch_size"], agent.keywords["tau"]) == (7, 0.005)
    assert "TD3Agent.batch_size = 7" in run.notes


def test_a_run_that_is_older_than_an_argument_takes_its_default_and_not_the_presets_value(run):
    run.begin()
    line, text = "AgentParameters.updates_per_step = 1.0\n", run.folder.config.read_text()
    assert line in text
    run.folder.config.write_text(text.replace(line, ""))
    with pytest.raises(UsageError, match="updates_per_step: 1.0 in the run, 2 now"):
        run.resume("AgentParameters.updates_per_step = 2")
    run.retune("AgentParameters.updates_per_step = 2")
    assert run.resume().agent_params.updates_per_step == 1
    assert line in run.folder.config.read_text()


@pytest.mark.parametrize("begin", [Run.begin, Run.begin_in_format_1])
def test_a_run_outlasts_the_retuning_of_its_preset(run, begin):
    begin(run)
    run.retune("DISCOUNT = 0.5", "TD3Agent.tau = 0.1", "EnvironmentEpisodes.num_steps = 9")
    for _ in range(2):
        graph = run.resume()
        agent = graph.agent_params.agent.keywords
        assert (agent["discount"], agent.get("tau", 0.005)) == (0.9, 0.005)
        assert graph.schedule_params.evaluation_steps == EnvironmentEpisodes(3)
        assert "preset has changed" in run.notes
        assert "TD3Agent.tau" in run.notes


def test_a_retuned_preset_may_outrank_the_users_own_setting_at_one_level(run):
    shipped = Path(__file__).parents[2] / "gin/hiro_point_maze.gin"
    run.preset.write_text(shipped.read_text())
    own = "TD3Agent.policy_delay = 3"
    run.begin(own)
    run.preset.write_text(shipped.read_text() + "level_0/TD3Agent.policy_delay = 5")
    levels = run.resume(own).agents_params
    assert [level.agent.keywords["policy_delay"] for level in levels] == [3, 3]
    assert "preset has changed" in run.notes


def test_a_retuned_preset_may_have_other_parts_another_length_and_a_new_include(run):
    run.begin()
    run.preset.with_stem("base").write_text("AgentParameters.output_filter = []")
    run.retune("include 'base.gin'", "ScheduleParameters.improve_steps = 5")
    graph = run.resume()
    assert graph.agent_params.output_filter is None
    assert graph.schedule_params.improve_steps == TrainingSteps(10**10)


@pytest.mark.parametrize("begin", [Run.begin, Run.begin_in_format_1])
@pytest.mark.parametrize(
    ("param", "line"),
    [
        ("TD3Agent.tau = 0.1", "TD3Agent.tau: 0.005 in the run, 0.1 now"),
        ("DISCOUNT = 0.5", "TD3Agent.discount: 0.9 in the run, 0.5 now"),
        ("EnvironmentEpisodes.num_steps = 4", "num_steps: 3 in the run, 4 now"),
        ("ObservationNormalization.clip = 1", "clip: 5.0 in the run, 1 now"),
        ("VisualizationParameters.log_every_steps = 1", "5000 in the run, 1 now"),
        ("EnvironmentParameters.step_cond_fn = @false_fn", "@true_fn in the run, @false_fn now"),
    ],
)
def test_the_users_own_change_is_refused_even_beside_a_retuning(run, begin, param, line):
    begin(run)
    run.retune("TD3Agent.batch_size = 1")
    with pytest.raises(UsageError, match=line) as refusal:
        run.resume(param)
    assert "batch_size" not in str(refusal.value)


def test_a_preset_does_not_take_back_what_the_user_set_over_it(run):
    run.begin("TD3Agent.discount = 0.5")
    with pytest.raises(UsageError, match="discount: 0.5 in the run, 0.9 now"):
        run.resume()


@pytest.mark.parametrize("begin", [Run.begin, Run.begin_in_format_1])
def test_another_preset_is_no_retuning(run, begin):
    begin(run)
    run.preset = run.preset.with_stem("other")
    run.retune("EnvironmentParameters.env = 'Other-v0'")
    with pytest.raises(UsageError, match="'Pendulum-v1' in the run, 'Other-v0' now"):
        run.resume()


def test_the_length_and_the_processes_may_change_and_a_shared_name_follows_neither(run):
    run.begin()
    graph = run.resume(
        "EnvironmentParameters.processes = 2",
        "ScheduleParameters.improve_steps = @EnvironmentEpisodes()",
    )
    assert graph.env_params.processes == 2
    assert graph.schedule_params.improve_steps == EnvironmentEpisodes(3)
    assert run.resume().schedule_params.improve_steps == TrainingSteps(10**10)


def test_a_run_in_format_1_cannot_be_given_the_new_behaviour(run):
    run.begin_in_format_1()
    with pytest.raises(UsageError, match="absorbing_terminals: False in the run, True now"):
        run.resume("AgentParameters.absorbing_terminals = True")
    assert run.resume().agent_params.absorbing_terminals is False
    assert run.notes == ""
