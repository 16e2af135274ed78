import re

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

from tests import toys
from tests.cases import ordinary_envs
from tests.commands import command
from tf_hrl.api import check, random_play
from tf_hrl.api.check import try_config
from tf_hrl.api.summary import memory_use, summarize
from tf_hrl.envs.factory import make_batch
from tf_hrl.hierarchy import GoalSpace

CASES = ordinary_envs.__name__


class Sensors(gymnasium.Env):
    """Four steps, with a fault of each kind in what it declares."""

    observation_space = Dict(
        fine=Box(0, 4, (1,)),
        loud=Box(0, 1, (2,)),
        faint=Box(0, 1000, (1,)),
        stuck=Box(0, 4, (3,)),
        board=Box(0, 255, (3, 3), np.uint8),
        mission=Text(9),
    )
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.t, self.t == 4, False, {"is_success": self.t == 2}

    def observe(self):
        t = self.t
        numbers = {"fine": [t], "loud": [t / 4, t], "faint": [t], "stuck": [t, 1, t]}
        return numbers | {"board": np.full((3, 3), t), "mission": "go"}


class Picky(ordinary_envs.Exclusive):
    """It exists only once, and each of its two elements has one legal value."""

    action_space = MultiDiscrete([2, 3], start=[1, -1])
    made = 0

    def __init__(self):
        super().__init__()
        Picky.made += 1

    def action_masks(self):
        return np.concatenate([np.arange(2) == self.clue % 2, np.arange(3) == self.clue % 3])

    def score(self, action):
        assert action.tolist() == [self.clue % 2 + 1, self.clue % 3 - 1]
        return 1


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Checks an id or a class. To save time, it tries the other presets only if asked."""
    monkeypatch.chdir(tmp_path)

    def run(env, *flags, status=0, presets=False, limit=None):
        if not isinstance(env, str):
            spec = EnvSpec("Own-v0", env, max_episode_steps=limit)
            monkeypatch.setitem(gymnasium.registry, env := spec.id, spec)
        if not presets:
            monkeypatch.setattr(check, "_preset_rows", lambda *_: [])
            monkeypatch.setattr(check, "general_presets", dict)
        assert command("check", "--env", env, "--episodes", 2, *flags) == status
        assert list(tmp_path.iterdir()) == []
        output = capsys.readouterr()
        return re.sub(" +", " ", output.err if status else output.out)

    return run


def fitting(report):
    return re.findall(r"^ (\w+) fits: replay", report, re.MULTILINE)


def test_each_entry_has_its_range_its_reading_and_its_warning(run):
    report = run(Sensors)
    for line in (
        " fine Box(0 to 4, (1,), float32) 0 to 4 1 number (ObservationNormalization)",
        " mission Text - left out, since it never changes",
        "Actions Discrete(2), as one choice of 2",
        "Mask none",
        "Time limit none",
        "Episodes 4 steps under random actions: 2 terminated",
        "Rewards 1 to 4 a step, 10 an episode",
        "Success the flag in info: 0 of 2 episodes at the last step, 2 at any step",
    ):
        assert line in report.splitlines()
    assert re.search(r"^Speed [\d,.]+ steps a second", report, re.MULTILINE)
    assert re.findall(r"^ - The [\w ]+ '(\w+)' ([^.,]*)", report, re.MULTILINE) == [
        ("board", "filled a sliver of its bounds: it spanned 0 to 4"),
        ("faint", "filled a sliver of its bounds: it spanned 0 to 4"),
        ("loud", "left its bounds at [1]: it spanned 0 to 4"),
        ("stuck", "never changed at [1]"),
    ]


def test_it_makes_one_copy_plays_legal_moves_and_tries_the_presets(run):
    Picky.made = 0
    report = run(Picky, presets=True, limit=10)
    assert "Mask action_masks(), which allowed 2 of 5 choices" in report
    assert "Rewards 1 a step, 10 an episode" in report
    assert fitting(report) == [
        "bootstrapped_dqn",
        "dqn",
        "explore",
        "hdqn",
        "hdqn_explore",
        "option_critic",
        "pdqn",
        "ppo",
        "recurrent_dqn",
        "recurrent_ppo",
    ]
    assert re.search(r"^ td3 no: .*TD3Agent", report, re.MULTILINE)
    assert (Picky.made, ordinary_envs.Exclusive.taken) == (1, False)


def test_a_goal_environment_shows_its_contract_and_fits_the_hierarchies(run):
    report = run(f"{CASES}:Reach-v0", presets=True)
    assert "with compute_reward, given the step's info; it gave every step's reward" in report
    assert fitting(report) == [
        "explore",
        "hac",
        "her",
        "hiro",
        "hiro_learned_goals",
        "metra",
        "pdqn",
        "planner",
        "planner_relay",
        "ppo",
        "qc",
        "recurrent_ppo",
        "relay",
        "sac",
        "td3",
    ]


def test_a_broken_goal_contract_is_reported(run):
    class NeedsMore(ordinary_envs.Reach):
        def step(self, action):
            return self.observe(), 0.0, True, False, {}

    assert re.search("Goals hindsight cannot relabel them.*KeyError", run(NeedsMore))


def test_a_config_decides_the_reading_and_the_memory(run):
    bindings = [
        "AgentParameters.input_filter = [@ObservationRescale()]",
        "AgentParameters.memory_size = 1000000000000",
    ]
    flags = ["--gin_file", "dqn", *(f"--gin_param={each}" for each in bindings)]
    report = run(f"{CASES}:LooseBounds-v0", *flags)
    assert "as dqn.gin reads it" in report
    assert "has bounds too wide to scale by" in report
    assert re.search(r"Memory replay [\d,.]+ GB.*too much here: lower .*memory_size", report)


def test_a_limit_inside_wrappers_is_told_from_the_episodes_length(run):
    report = run(f"{CASES}:SkipOverLimit-v0")
    assert "Time limit 40 steps, counted inside the wrappers" in report
    assert "Episodes 10 steps under random actions: 2 truncated" in report
    assert "Warnings" not in report


def test_a_tensor_task_is_checked_level_by_level(run):
    flags = ["--gin_file", "hiro", "--gin_param", "EnvironmentParameters.max_frames = 5"]
    top, worker = run("tf_hrl/PointMaze-v0", *flags).split("Observation of level_1")
    assert "hidden from the agent" not in top
    assert re.search("desired_goal .* hidden from the agent", worker)
    assert "Episodes 5 steps under random actions: 2 truncated" in worker


def test_endless_episodes_and_an_ignored_seed_are_warned_of(run, monkeypatch):
    class Unseeded(ordinary_envs.Quiz):
        resets = 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return np.full(4, 1 / self.resets, np.float32), super().reset(seed=seed)[1]

    monkeypatch.setattr(random_play, "_MAX_UNLIMITED_STEPS", 30)
    report = run(Unseeded)
    assert "Episodes 30 steps under random actions: 1 cut off" in report
    assert "If episodes never end, set EnvironmentParameters.max_frames" in report
    assert "Two resets with one seed gave different observations" in report


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"show": lambda self, x: x * np.nan}, "'observation' is NaN or infinite at the start"),
        ({"score": lambda self, action: np.inf}, "reward is NaN or infinite after step 1 of"),
        ({"show": lambda self, x: x[:3]}, "does not match its space"),
        ({"step": lambda self, action: (self.ask(), 0, False, {})}, "old gym API"),
        ({"action_masks": lambda self: np.zeros(4, bool)}, "mask in action_masks() is empty"),
        ({"action_space": Text(3)}, "is not supported"),
    ],
)
def test_a_bad_environment_gets_one_message(run, method, message):
    error = run(type("Bad", (ordinary_envs.Quiz,), method), status=2, limit=5)
    assert error.startswith("error: ")
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Say what to check"),
        (["--gin_param", "train.seed = 1"], "Say what to check"),
        (["--env", "Taxi-v4", "--episodes", 0], "at least 1"),
        (["--env", "Nothing-v0"], "Unknown environment"),
        (["--env", "Taxi-v4", "--gin_file", "td3"], "TD3Agent"),
    ],
)
def test_bad_flags_are_refused(capsys, flags, message):
    assert command("check", *flags) == 2
    assert message in capsys.readouterr().err


def test_training_opens_with_the_same_reading():
    graph = toys.build([toys.level("dqn", memory_size=100_000)], f"{CASES}:Masked-v0")
    *reading, memory = summarize(graph.collector)
    assert reading == [
        "Observation: 4 numbers (ObservationNormalization)",
        "Actions: Discrete(4), as one choice of 4; masked by action_masks()",
        "Time limit: 10 steps",
    ]
    # Two observations and two masks of 4, an action, a reward and two flags, as float32.
    assert re.fullmatch(r"Memory: replay 8\.0 MB, networks 0\.0 MB, environments .* MB", memory)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Timestamps", r"observation .* 4 numbers .*, centred in float64"),
        ("RangeFinder", r"observation Box.* to inf 4 numbers"),
        ("JobQueue", r"jobs/present MultiBinary"),
    ],
)
def test_readings_that_are_not_plain_float32_are_shown(run, name, line):
    assert re.search(line, run(f"tests.cases.field_cases:{name}-v0"))


@pytest.mark.parametrize(
    "levels",
    [
        [toys.level("ppo")],
        [
            toys.level("td3", memory_size=5000),
            toys.level("sac", in_action_space=GoalSpace([0], 0, 9)),
        ],
    ],
)
def test_the_estimate_of_memory_is_what_training_takes(levels):
    graph = toys.build(levels, toys.GymCounter, limits=3, num_envs=4)
    estimate = try_config(graph, make_batch(graph.env_params, 1)).memory
    assert estimate[:2] == pytest.approx(memory_use(graph.collector)[:2], rel=0.03)
