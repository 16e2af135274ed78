"""Which commands may resume a run, and the config that is then in force. Nothing is trained."""

import gymnasium
import numpy as np
import pytest

from tests.commands import TINY
from tf_hrl.agents import TD3Agent
from tf_hrl.config import presets
from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
from tf_hrl.runs.configured import RunConfig
from tf_hrl.runs.digests import overrides_digest
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_settings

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
THREE_LEVELS = """
train.graph_manager = @HRLGraphManager()
HRLGraphManager.consecutive_steps_to_run_each_level = 2
HRLGraphManager.agents_params = [@AgentParameters(), @AgentParameters(), @AgentParameters()]
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
AgentParameters.agent = @TD3Agent
AgentParameters.memory_size = 10
TD3Agent.hidden_sizes = [2]
level_1/AgentParameters.in_action_space = @shared/GoalSpace()
level_2/AgentParameters.in_action_space = @shared/GoalSpace()
shared/GoalSpace.relative = True
"""


class Run:
    """A folder with a record and a config, begun from a preset that a test can retune."""

    def __init__(self, root):
        self.preset, self.folder = root / "presets/mine.gin", RunFolder(root / "run")
        self.preset.parent.mkdir()
        self.preset.write_text(PRESET)

    def begin(self, *params):
        self._store(RunConfig(read_config([self.preset], params)))

    def begin_in_format_1(self):
        self.folder.root.mkdir()
        self.folder.record.write_text('{"format_version": 1}')
        self.folder.config.write_text(PRESET)

    def resume(self, *params, alone=False):
        config = read_config([self.folder.config if alone else self.preset], params)
        resumed = RunConfig(config, self.folder, self.folder.read_record())
        self._store(resumed)
        return resumed.settings

    def _store(self, config):
        self.folder.write_record({})
        self.folder.config.write_text(config.text())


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
        "BasicRLGraphManager.env_params = @EnvironmentParameters()",
        "ScheduleParameters.heatup_steps = @a/EnvironmentSteps()",
        "a/EnvironmentSteps.num_steps = 10",
        "ScheduleParameters.steps_between_evaluation_periods = @b/EnvironmentEpisodes()",
        "b/EnvironmentEpisodes.num_steps = 50",
    )
    assert sorted(run.folder.config.read_text().splitlines()) == sorted(stored.splitlines())


@pytest.mark.parametrize(
    ("param", "line"),
    [
        ("TD3Agent.batch_size = 7", r"batch_size: 7 in the run, \d+ now \(the default"),
        ("TD3Agent.discount = 0.5", "discount: 0.5 in the run, 0.9 now"),
        ("DatasetParameters.path = 'x.npz'", "path: 'x.npz' in the run, None now"),
        ("EnvironmentParameters.kwargs = {'g': 1}", "kwargs: {'g': 1} in the run, {} now"),
        ("train.workers = 2", "workers: 2 in the run, 1 now"),
    ],
)
def test_dropping_a_setting_is_a_change(run, param, line):
    run.begin(param)
    with pytest.raises(UsageError, match=line):
        run.resume()
    run.resume(param)
    run.resume(alone=True)


@pytest.mark.parametrize("text", [PRESET + "DISCOUNT = 0.5", PRESET.replace("TD3Agent.d", "#")])
def test_after_its_preset_is_retuned_a_run_resumes_from_its_folder_alone(run, text):
    run.begin()
    run.preset.write_text(text.replace("DISCOUNT = 0.9", ""))
    with pytest.raises(UsageError, match="(?s)discount: 0.9 in the run.*root_dir alone"):
        run.resume()
    assert run.resume(alone=True).graph_manager.agent_params.agent.keywords["discount"] == 0.9


def test_a_run_keeps_a_default_that_has_changed_since(run, monkeypatch):
    run.begin()
    monkeypatch.setitem(TD3Agent.__init__.__kwdefaults__, "tau", 0.5)
    assert run.resume(alone=True).graph_manager.agent_params.agent.keywords["tau"] == 0.005


@pytest.mark.parametrize("begin", [Run.begin, Run.begin_in_format_1])
@pytest.mark.parametrize(
    ("param", "line"),
    [
        ("TD3Agent.tau = 0.1", "TD3Agent.tau: 0.005 in the run, 0.1 now"),
        ("DISCOUNT = 0.5", "TD3Agent.discount: 0.9 in the run, 0.5 now"),
        ("EnvironmentEpisodes.num_steps = 4", r"evaluation_steps: .*3.* in the run, .*4.* now"),
        ("ObservationNormalization.clip = 1", "clip: 5.0 in the run, 1 now"),
        ("VisualizationParameters.log_every_steps = 1", "5000 in the run, 1 now"),
        ("AgentParameters.agent = @SACAgent", "TD3Agent in the run, @level_0/SACAgent now"),
        ("EnvironmentParameters.step_cond_fn = @false_fn", "@true_fn in the run, @false_fn now"),
    ],
)
@pytest.mark.parametrize("alone", [False, True])
def test_a_changed_setting_is_refused_with_both_values(run, begin, param, line, alone):
    begin(run)
    with pytest.raises(UsageError, match=line):
        run.resume(param, alone=alone)


def test_the_length_and_the_processes_may_change_and_a_shared_name_follows_neither(run):
    run.begin("train.threads = 2")
    graph = run.resume(
        "EnvironmentParameters.processes = 2",
        "ScheduleParameters.improve_steps = @EnvironmentEpisodes()",
    ).graph_manager
    assert graph.env_params.processes == 2
    assert graph.schedule_params.improve_steps == EnvironmentEpisodes(3)
    settings = run.resume()
    assert settings.graph_manager.schedule_params.improve_steps == TrainingSteps(10**10)
    assert settings.threads == 2


def test_a_length_that_the_user_sets_beats_the_stored_max_steps(run):
    run.begin("train.max_steps = 5")
    settings = run.resume("ScheduleParameters.improve_steps = 9", alone=True)
    assert settings.max_steps is None
    assert settings.graph_manager.schedule_params.improve_steps == EnvironmentSteps(9)


def test_an_old_run_keeps_its_reading_version_and_no_user_binds_it(run):
    run.begin_in_format_1()
    with pytest.raises(UsageError, match="set only by the run"):
        run.resume("AgentParameters.reading_version = 3")
    for _ in range(2):
        graph = run.resume(alone=True).graph_manager
        assert (graph.env_params.reading_version, graph.agent_params.reading_version) == (1, 1)
    assert run.folder.read_record()["format_version"] == 3


def test_levels_that_share_a_scope_keep_their_own_estimated_bounds(tmp_path):
    folder, config = (
        RunFolder(tmp_path),
        read_config([], [THREE_LEVELS, "GoalSpace.key = 'observation'"]),
    )
    first = RunConfig(config)
    graph = first.settings.graph_manager.create_graph()
    graph.close()
    folder.write_record(first.record())
    first.write(folder)
    assert "shared/level_2/GoalSpace.low = [" in folder.config.read_text()

    resumed = RunConfig(config, folder, folder.read_record())
    for settings in (load_settings(tmp_path), resumed.settings):
        for level, built in zip(
            settings.graph_manager.agents_params[1:], graph.levels[1:], strict=True
        ):
            assert level.in_action_space.high == pytest.approx(built.action_space.high.tolist())


def test_overrides_that_change_what_is_learnt_have_their_own_folder_name(tmp_path):
    def digest(*params, files=()):
        return overrides_digest(read_config(["td3", *files], params))

    assert digest() == digest("train.max_steps = 5", "train.seed = 1", "train.threads = 2") == ""
    tau, size = "TD3Agent.tau = 0.1", "TD3Agent.batch_size = 3"
    (tmp_path / "more.gin").write_text(tau)
    assert digest(tau, size) == digest(size, tau)
    assert digest(tau) == digest(files=[tmp_path / "more.gin"])
    others = [tau, size, "TD3Agent.tau = 0.2", "DatasetParameters.path = 'a.npz'"]
    assert len({"", *map(digest, others)}) == 5


def far_away():
    env = gymnasium.make("Pendulum-v1")
    space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda x: x + np.float64(1e9), space)


def test_the_origins_that_a_run_chose_are_stored_and_are_no_change(tmp_path):
    env = f"import {__name__}\nEnvironmentParameters.env = %{__name__}.far_away"
    folder, config = RunFolder(tmp_path), read_config([], [TINY, env])
    first = RunConfig(config)
    first.settings.graph_manager.create_graph().close()
    folder.write_record(first.record())
    first.write(folder)
    resumed = RunConfig(config, folder, folder.read_record())
    for settings in (load_settings(tmp_path), resumed.settings):
        [origin] = settings.graph_manager.env_params.origins.values()
        assert origin == pytest.approx([1e9] * 3, abs=10)
