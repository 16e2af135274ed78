"""What training does by itself about a slow simulator. The timings are replaced, never taken."""

import importlib
import itertools
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import gymnasium
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from tests import toys
from tests.envs.simulators import Cliff
from tests.envs.stepping import batch
from tf_hrl.core import process
from tf_hrl.envs.factory import spread_if_slow
from tf_hrl.envs.host import head_start, spreading, trials
from tf_hrl.envs.host.processes import ProcessGroup
from tf_hrl.hierarchy import HindsightGoals

MODULE = """
import gymnasium
import numpy as np
SPEED = 2
{module}

class Walk(gymnasium.Env):
    {attribute}

    def __init__(self, sizes=()):
        point = gymnasium.spaces.Box(-99.0, 99.0, (1,), np.float64)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys(keys, point))
        self.action_space, self.episodes = gymnasium.spaces.Box(-1.0, 1.0, (1,)), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = np.zeros(1), self.np_random.uniform(-3, 3, 1)
        {reset}
        return self.seen(), dict()

    def step(self, action):
        self.x = self.x + SPEED * action
        if self.x > 50:  # which no trial reaches
            {rarely}
        return self.seen(), self.compute_reward(self.x, self.goal, None), False, False, dict()

    def seen(self):
        return dict(observation=self.x, achieved_goal=self.x, desired_goal=self.goal)

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)

gymnasium.register("Walk-v0", "walking:Walk", max_episode_steps=12)
"""


@pytest.fixture(autouse=True)
def slow(monkeypatch):
    """A command on two cores, whose simulator takes 10 ms of a core for a step."""
    monkeypatch.setattr(process, "_claimed", 2)
    take(monkeypatch, 0.01, 1.0)


def take(monkeypatch, seconds, busy):
    clocks = {"perf_counter": seconds, "thread_time": seconds * busy}
    ticking = {name: itertools.count(0, step).__next__ for name, step in clocks.items()}
    monkeypatch.setattr(spreading, "_SHARE_OF_MEMORY", 100)  # The tests' own process is large.
    monkeypatch.setattr(trials, "time", SimpleNamespace(**ticking))


@pytest.fixture
def walk(tmp_path, monkeypatch):
    def write(**parts):
        text = MODULE.format(
            **dict.fromkeys(("module", "attribute", "reset", "rarely"), "pass") | parts
        )
        (tmp_path / "walking.py").write_text(text)
        importlib.invalidate_caches()
        return "walking:Walk-v0"

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    sys.modules.pop("walking", None)
    gymnasium.registry.pop("Walk-v0", None)


def processes(env, rows=4, **options):
    with closing(batch(env, rows, **options)) as made:
        spread_if_slow(made)
        return made.simulators.processes if isinstance(made.simulators, ProcessGroup) else 0


@pytest.mark.parametrize("remembers", [False, True])
def test_spread_copies_step_during_hindsight_updates_and_change_no_result(walk, remembers):
    def train(**options):
        level = toys.level("td3", relabellers=[HindsightGoals()])
        with closing(toys.build([level], env, eager=False, num_envs=4, **options)) as graph:
            graph.heatup(20)
            graph.train_and_act(60)
            middle = graph.get_state()
            graph.train_and_act(60)
            end = graph.get_state()
            graph.set_state(middle)
            graph.train_and_act(60)
            assert remembers or not toys.changed(end, graph.get_state())
            return end, type(graph.collector.env.simulators), graph.collector.loop.overlaps

    env = walk(reset=f"self.episodes += 1; self.goal += {remembers} * self.episodes")
    (spread, *how), (plain, _, overlaps) = train(), train(processes=1)
    assert (*how, overlaps) == (ProcessGroup, True, False)
    assert not toys.changed(spread, plain)


@pytest.mark.parametrize(
    ("seconds", "busy", "cores", "expected"),
    [(0.01, 1.0, 2, 2), (0.01, 0.01, 2, 3), (1e-4, 1.0, 2, 0), (0.01, 1.0, 1, 0)],
    ids=["computes", "waits", "quick", "one core"],
)
def test_the_timing_decides_how_many_processes(seconds, busy, cores, expected, monkeypatch):
    monkeypatch.setattr(process, "_claimed", cores)
    take(monkeypatch, seconds, busy)
    assert processes("Pendulum-v1", rows=5) == expected
    monkeypatch.setattr(spreading, "_SHARE_OF_MEMORY", 1e-9)
    assert processes("Pendulum-v1", rows=5) == 0


@pytest.mark.parametrize(
    "parts",
    [
        {"module": "wins = []", "rarely": "wins.append(1)"},
        {"module": "LEVEL = 0", "rarely": "globals()['LEVEL'] += 1"},
        {"attribute": "level = 0", "rarely": "Walk.level += 1"},
        {"attribute": "LEVEL = 0", "rarely": "Walk.LEVEL += 1"},
        {"module": "def win(wins=[]): wins.append(1)", "rarely": "win()"},
        {"module": "LEVEL = 0\ndef win():\n global LEVEL\n LEVEL += 1", "rarely": "win()"},
        {"module": "import functools\n@functools.cache\ndef wins(): return []"},
        {"attribute": "@staticmethod\n    def win(wins=[]): wins.append(1)"},
        {"rarely": "type(self).wins = getattr(type(self), 'wins', 0) + 1"},
        {"rarely": "import shared; shared.wins.append(1)"},
        {"module": "import itertools\nnext_id = itertools.count().__next__"},
        {"module": "import random", "rarely": "self.goal += random.random()"},
        {"module": "from random import random", "rarely": "self.goal += random()"},
        {"module": "class Shared:\n wins = []", "rarely": "Shared.wins.append(1)"},
        {"module": "import os", "reset": "self.goal += os.getpid() % 1000 / 1000"},
    ],
)
def test_code_that_could_differ_in_another_process_stays(walk, parts):
    assert processes(walk(**parts)) == 0


def test_a_program_keeps_what_it_could_change_later(walk, monkeypatch):
    assert processes(walk(), kwargs={"sizes": [1]}) == 2
    monkeypatch.setattr(process, "_claimed", None)
    monkeypatch.setattr(process, "available_cores", lambda: 2)
    assert processes("walking:Walk-v0") == 0
    assert processes(lambda: gymnasium.make("Pendulum-v1")) == 0
    assert processes("Pendulum-v1") == 2
    with monkeypatch.context() as patch:
        patch.setattr(PendulumEnv, "bonus", 1, raising=False)
        assert processes("Pendulum-v1") == 0
    scaled = gymnasium.envs.registration.EnvSpec(
        "Scaled-v0", lambda: gymnasium.wrappers.TransformReward(PendulumEnv(), lambda x: x)
    )
    monkeypatch.setitem(gymnasium.registry, scaled.id, scaled)
    assert processes(scaled.id, max_frames=5) == 0
    monkeypatch.setattr(PendulumEnv, "close", lambda self: None)
    assert processes("Pendulum-v1") == 0


@pytest.mark.parametrize(
    ("relabellers", "least", "expected"),
    [([], 0, True), ([], 1e9, False), ([HindsightGoals()], 0, False)],
    ids=["slow", "quick", "a user's compute_reward"],
)
def test_one_copy_overlaps_on_its_own_thread_where_that_pays_and_is_safe(
    relabellers, least, expected, monkeypatch
):
    class Watched(Cliff):
        def step(self, action):
            threads.add(threading.current_thread())
            return super().step(action)

    threads, level = set(), toys.level("td3", relabellers=relabellers)
    monkeypatch.setattr(head_start, "LEAST_SECONDS", least)
    with closing(toys.build([level], Watched, eager=False, max_frames=5)) as graph:
        graph.heatup(10)
        graph.train_and_act(100)
        assert graph.collector.loop.overlaps == expected
        assert graph.collector.trainers["level_0"].updates == 100
    assert threads == {threading.current_thread()}
