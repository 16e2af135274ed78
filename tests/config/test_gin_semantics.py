"""A config means what it would mean to gin, and the user's names win over ours."""

import copy
import functools
import importlib
import itertools
import sys

import cloudpickle
import gin
import pytest

from tf_hrl.agents import TD3Agent
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.core.errors import UsageError

BASE = "train.graph_manager = @BasicRLGraphManager()\nEnvironmentParameters.num_envs = 1\n"
SIMULATORS = """
made = []

@gin.configurable
class Sim:
    def __init__(self, size=1):
        self.size = size
        made.append(self)

@gin.configurable(denylist=["secret"])
def make(sim=None, log=None, secret=0):
    return sim, log

@gin.configurable(allowlist=["speed"])
def needy(speed=gin.REQUIRED, other=0):
    return speed
"""
DIRECT = """
made = []

@gin.configurable
class Sim:
    def __init__(self):
        made.append(self)

@gin.configurable
def friction(value=1, sim=None):
    return value, sim

@gin.configurable
class Task:
    def __init__(self, sim=None):
        self.at_first = friction()
        with gin.config_scope("ice"):
            self.on_ice = friction()

    def step(self):
        return friction()[0]

def another():
    return Task()
"""
_numbers = itertools.count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module under a name that no other test has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def module(source):
        name = f"users_module_{next(_numbers)}"
        (tmp_path / f"{name}.py").write_text(f"import gin\n{source}")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield module
    build(None, "")  # Takes the last config's bindings back from gin.


def plan(module, text, preset=None):
    imports = f"import {module.__name__}\n" if module else ""
    return plan_config(read_config([preset] if preset else [], [imports + BASE + text]))


def build(module, text, preset=None):
    planned = plan(module, text, preset)
    return Builder(planned).build(planned.root).graph_manager


def factory(module, name, text=""):
    return build(module, f"EnvironmentParameters.env = @{name}\n{text}").env_params.env


def test_each_call_of_a_reference_builds_its_own_arguments(module):
    mine = module(SIMULATORS)
    make = factory(mine, "make", "make.sim = @Sim()\nmake.log = [[], {'a': @Sim()}]\nSim.size = 3")
    assert mine.made == []
    (first, log), (second, other_log) = make(), make()
    log[0].append("changed")
    assert (first.size, other_log[0]) == (3, [])
    assert len({first, second, log[1]["a"], other_log[1]["a"]}) == len(mine.made) == 4
    assert make("given", log="too") == ("given", "too")
    assert len(mine.made) == 4
    assert functools.partial(make, log=1)()[0] is mine.made[4]
    assert (make.func, list(make.keywords)) == (mine.make.__wrapped__, ["log", "sim"])


def test_each_use_of_an_environments_kwargs_builds_them(module):
    mine = module(SIMULATORS)
    text = "EnvironmentParameters.kwargs = {'sim': @Sim(), 'log': [1]}\n"
    parameters = build(mine, text + "EnvironmentParameters.eval_kwargs = {'log': [2]}").env_params
    assert "sim" in parameters.kwargs
    assert mine.made == []
    copies = [{**parameters.kwargs}, dict(parameters.kwargs), parameters.kwargs | {}]
    copies.append(dict(cloudpickle.loads(cloudpickle.dumps(parameters)).kwargs))
    assert [each["sim"] for each in copies] == mine.made
    assert len({id(each["log"]) for each in copies}) == 4
    assert parameters.eval_kwargs == {"log": [2]}


def test_a_reference_is_pickled_unbuilt(module):
    mine = module(SIMULATORS)
    data = cloudpickle.dumps(factory(mine, "make", "make.sim = @Sim()\nSim.size = 3"))
    make = cloudpickle.loads(data)
    assert mine.made == []
    assert make.func is mine.make.__wrapped__
    assert [make()[0].size, copy.deepcopy(make)()[0].size, len(mine.made)] == [3, 3, 2]


def test_a_singleton_is_shared_within_its_scope_and_its_config(module):
    mine = module(SIMULATORS)
    text = (
        "make.sim = @one/gin.singleton()\nmake.log = [@one/singleton(), @two/singleton()]\n"
        "singleton.constructor = @Sim\ntwo/Sim.size = 2"
    )
    make = factory(mine, "make", text)
    sim, (same, other) = make()
    assert sim is same is make()[0]
    assert (sim.size, other.size) == (1, 2)
    assert factory(mine, "make", text)()[0] is not sim


def test_required_is_checked_at_the_call(module):
    mine = module(SIMULATORS)
    needy = factory(mine, "needy")
    assert needy(1) == needy(speed=1) == factory(mine, "needy", "needy.speed = 1")() == 1
    for reference in (needy, cloudpickle.loads(cloudpickle.dumps(needy))):
        with pytest.raises(UsageError, match="Bind needy.speed"):
            reference()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("make.secret = 1", "on its denylist"),
        ("needy.other = 1", "its allowlist leaves it out"),
        ("make.log = %gin.REQUIRED", "never overridden"),
        ("Sim.size = 2", "your modules never call it"),
        ("from __gin__ import dynamic_registration", "dynamic registration is not supported"),
    ],
)
def test_what_gin_would_not_do_is_refused(module, line, message):
    with pytest.raises(UsageError, match=f"(?s){message}.*{line}"):
        factory(module(SIMULATORS), "make", line)


def test_macros_may_be_written_in_full(module):
    text = "A/gin.macro.value = 1\nB = 2\nmake.log = [%A, @B/macro()]"
    assert factory(module(SIMULATORS), "make", text)() == (None, [1, 2])


def test_bindings_reach_direct_calls_in_their_scope(module):
    mine = module(DIRECT)
    text = "friction.value = 2\nice/friction.value = 0\nhere/friction.sim = @Sim()\n"
    task = factory(mine, "here/Task", text + "Task.sim = @Sim()")()
    assert (task.at_first, task.on_ice) == ((2, mine.made[1]), (2, mine.made[2]))
    assert len(mine.made) == 3
    assert task.step() == 2
    assert mine.another().on_ice == (0, None)
    assert len(mine.made) == 4
    with pytest.raises(UsageError, match="no gin.config_scope opens snow"):
        factory(mine, "Task", "snow/friction.value = 0")


def test_configs_in_one_process_do_not_see_each_others_bindings(module):
    mine = module(DIRECT)
    name = f"{mine.__name__}.friction"
    plain, rough = factory(mine, "Task"), factory(mine, "Task", "friction.value = 2")
    assert [make().step() for make in (plain, rough, plain)] == [1, 2, 1]
    with Builder(plan(mine, "friction.value = 3")).in_force():
        assert (rough().at_first[0], mine.friction()[0]) == (2, 3)
    build(None, "")
    assert (mine.friction()[0], gin.get_bindings(name)) == (1, {})


def test_bindings_for_direct_calls_travel_with_an_environments_id(module):
    mine = module(DIRECT)
    data = cloudpickle.dumps(build(mine, "friction.value = 2").env_params)
    build(None, "")
    cloudpickle.loads(data)
    assert mine.friction()[0] == 2


OWN_AGENT = """
@gin.configurable
def TD3Agent(spaces, bold=False): ...

@gin.configurable
def train(seed=0): ...
"""


@pytest.mark.parametrize("through_another", [False, True])
def test_the_users_name_wins_in_the_config_that_imports_it(module, through_another):
    mine = module(OWN_AGENT)
    imported = module(f"import {mine.__name__}") if through_another else mine
    line = "AgentParameters.agent = @TD3Agent\n"
    assert build(imported, line + "TD3Agent.bold = True").agent_params.agent.keywords["bold"]
    assert build(None, line).agent_params.agent is TD3Agent
    with pytest.raises(UsageError, match="write tf_hrl.agents.TD3Agent.tau"):
        build(imported, line + "TD3Agent.tau = 0.1")


def test_a_preset_means_the_built_in_and_so_does_what_is_written_of_it(module):
    mine = module(OWN_AGENT)
    written = "\n".join(map(str, plan(mine, "", "td3_pendulum").used))
    for graph in (build(mine, "", "td3_pendulum"), build(mine, written)):
        assert graph.agent_params.agent.func is TD3Agent
