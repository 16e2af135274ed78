"""A run notices that its code, its files or its map have changed."""

import functools
import itertools
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import tf_hrl
from tests.commands import TINY, command
from tf_hrl.agents import TD3Agent
from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import RewardRescale
from tf_hrl.graph import AgentParameters, BasicRLGraphManager
from tf_hrl.hierarchy import GoalSpace
from tf_hrl.runs import load_run
from tf_hrl.runs.configured import RunConfig
from tf_hrl.runs.digests import config_digest, input_digests
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_task, load_to_act

MAZE = "#####\n#R..#\n#..G#\n#####\n"
SCRIPT = """
import gymnasium
COST = 1
made = []
def reward(x):
    return -COST * x
class Task(gymnasium.Env):
    size = 3
    def step(self, action):
        made.append(action)
        return reward(action)
def unrelated():
    return 7
"""
PENDULUM = """
import gymnasium
class Costly(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - COST
"""
_RENDER_MODES = itertools.cycle([None, "rgb_array"])
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def package(tmp_path):
    """Its entry point names a module, which imports another inside a function."""
    (root := tmp_path / f"digested_{next(_numbers)}").mkdir()
    (root / "__init__.py").write_text(f"ENTRY = '{root.name}.task:Task'\n")
    (root / "task.py").write_text("def make():\n    from .costs import COST\n")
    (root / "costs.py").write_text("COST = 1\n")
    (root / "plots.py").write_text("")
    return root


@pytest.mark.parametrize("line", ["import NAME", "EnvironmentParameters.env = 'NAME:Task-v0'"])
def test_a_digest_follows_the_users_modules_without_running_them(package, line):
    config = read_config([], [line.replace("NAME", package.name)])
    before = config_digest(config)
    (package / "plots.py").write_text("SIZE = 2")
    (package / "costs.py").write_bytes(b"# Of a step.\r\nCOST=1\r\n")
    assert config_digest(config) == before
    (package / "costs.py").write_text("COST = 2")
    assert config_digest(config) != before
    assert package.name not in sys.modules


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("EnvironmentParameters.kwargs = {'layout': 'a.txt'}", True),
        ("EnvironmentParameters.eval_kwargs = {'xml_file': %FILE}\nFILE = 'a.txt'", True),
        ("DatasetParameters.path = 'a.txt'", True),
        ("EnvironmentParameters.kwargs = {'log_file': 'a.txt'}", False),
    ],
)
def test_a_digest_follows_the_files_that_settings_name(tmp_path, line, counts):
    digests = set()
    for text in ("one", "two"):
        (tmp_path / "a.txt").write_text(text)
        digests.add(config_digest(read_config([], [line])))
    assert len(digests) == 1 + counts


def test_a_digest_follows_the_settings_but_not_the_seed_or_the_machine():
    def digest(*params):
        return config_digest(read_config(["td3"], params))

    assert digest() == digest("train.seed = 4", "train.threads = 2")
    assert len({digest(), digest("train.max_steps = 4"), digest("TD3Agent.tau = 0.3")}) == 3


@pytest.mark.parametrize("given", ["Task", "Task()", "lambda: Task()", "gymnasium.Wrapper(Task())"])
@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("COST = 1", "COST = 2", True),
        ("-COST", "COST", True),
        ("size = 3", "size = 4", True),
        ("return 7", "return 8", False),
        ("made = []", "\n\n# So far.\nmade = [1]", False),
    ],
)
def test_a_scripts_environment_counts_with_what_it_uses_and_no_more(given, old, new, counts):
    def digests(text):
        exec(text, script := {"__name__": "__main__"})
        return input_digests(read_config([]), objects={"env": eval(given, script)})

    before, after = digests(SCRIPT), digests(SCRIPT.replace(old, new))
    assert before.keys() == after.keys()
    assert (before != after) == counts


@pytest.mark.parametrize(
    "make",
    [
        lambda x: functools.partial(TD3Agent, tau=x),
        lambda x: AgentParameters(in_action_space=GoalSpace(low=np.array([-x]), high=1)),
        lambda x: BasicRLGraphManager(AgentParameters(input_filter=[RewardRescale(x)])),
        lambda x: gymnasium.make("Pendulum-v1", g=x, render_mode=next(_RENDER_MODES)),
    ],
)
def test_what_a_python_value_was_made_from_counts(make):
    values = [make(x) for x in (0.1, 0.1, 0.2)]
    first, same, other = (input_digests(read_config([]), objects={"a": x}) for x in values)
    assert first == same != other


def test_a_run_whose_module_has_changed_is_refused_unless_that_is_accepted(package, tmp_path):
    (tmp_path / "a.gin").write_text(f"import {package.name}\n{TINY}")
    train = ["train", "--gin_file", "a.gin", "--root_dir", "run", "--eager", "--max_steps"]
    assert command(*train, 2) == 0
    (package / "costs.py").write_text("COST = 2")
    for opening in (load_run, load_to_act, load_task):
        with pytest.raises(UsageError, match=f"the module {package.name}.costs changed"):
            opening("run")
    assert command(*train, 2) == command(*train, 4) == 2
    assert command(*train, 4, "--accept_changes") == command(*train, 4) == 0


@pytest.mark.parametrize("through_code", [False, True])
def test_a_run_whose_map_has_changed_is_refused(tmp_path, through_code):
    (tmp_path / "maze.txt").write_text(MAZE)
    (tmp_path / "mazes.py").write_text(
        "from tf_hrl.envs.tasks.point_maze import PointMaze\n"
        "def make(**kwargs):\n    return PointMaze(layout='maze.txt', **kwargs)\n"
    )
    lines = ["EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'"]
    lines += ["EnvironmentParameters.kwargs = {'layout': 'maze.txt'}"]
    if through_code:
        lines = ["import mazes", "EnvironmentParameters.env = %mazes.make"]
    (tmp_path / "a.gin").write_text("\n".join([TINY, *lines]))
    assert (
        command("train", "--gin_file", "a.gin", "--root_dir", "run", "--eager", "--max_steps", 2)
        == 0
    )
    (tmp_path / "maze.txt").write_text(MAZE.replace("R..", "R.#"))
    changed = "the map changed" if through_code else "the file maze.txt changed"
    with pytest.raises(UsageError, match=changed):
        load_to_act("run")
    folder = RunFolder("run")
    config = RunConfig(read_config([folder.config]), folder, folder.read_record(), True)
    config.settings.graph_manager.create_graph().close()
    config.check_built()
    folder.write_record(config.record())
    load_to_act("run").close()


def test_a_model_is_not_loaded_with_an_edited_environment(tmp_path):
    def environment(cost):
        exec(PENDULUM.replace("COST", cost), script := {"__name__": "__main__"})
        return script["Costly"](gymnasium.make("Pendulum-v1"))

    (tmp_path / "a.gin").write_text(TINY)
    with closing(tf_hrl.Model("a.gin", env=environment("1"))) as model:
        model.save("run")
    with pytest.raises(UsageError, match="Costly .* changed"):
        tf_hrl.load("run", env=environment("2"))
    tf_hrl.load("run", env=environment("1")).close()
    tf_hrl.load("run", env=environment("2"), accept_changes=True).close()
