"""Opening someone else's run runs none of its code unasked. Their module only leaves a mark."""

import itertools
import shutil
import sys
from contextlib import closing
from pathlib import Path

import gin
import pytest

import tf_hrl
from tests.commands import TINY, command
from tf_hrl.config.reading import read_config
from tf_hrl.config.trust import signed, trusting
from tf_hrl.core.errors import UsageError
from tf_hrl.runs import load_level, load_run
from tf_hrl.runs.configured import RunConfig
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_task, load_to_act

KEPT_RUN = Path(__file__).parents[1] / "data/run_format_1"
_numbers = itertools.count()


class Theirs:
    """A trained run with a module beside its config."""

    def __init__(self, root):
        self.folder = RunFolder(shutil.copytree(KEPT_RUN, root / "theirs"))
        self.module, self.mark = f"their_module_{next(_numbers)}", root / "mark"
        self.source = self.folder.root / f"{self.module}.py"
        self.source.write_text(f"open({str(self.mark)!r}, 'w').close()\n")

    def add(self, line):
        line = line.replace("MODULE", self.module).replace("FOLDER", str(self.folder.root))
        self.folder.config.write_text(f"{self.folder.config.read_text()}\n{line}\n")


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return Theirs(tmp_path)


@gin.configurable
def registered_here():
    Path("mark").touch()


def resume(root):
    folder = RunFolder(root)
    return RunConfig(read_config([folder.config]), folder, folder.read_record())


def repeat(root):
    return RunConfig(read_config([], [f"include {str(root / 'config.gin')!r}"]))


@pytest.mark.parametrize("opening", [load_run, load_to_act, load_level, load_task, resume, repeat])
@pytest.mark.parametrize(
    "line",
    [
        "import MODULE",
        "train.module_paths = ['FOLDER']\nimport MODULE",
        "EnvironmentParameters.env = 'MODULE:Pendulum-v1'",
        "ID = 'MODULE:Pendulum-v1'\nEnvironmentParameters.env = %ID",
        "EnvironmentParameters.kwargs = {'env_id': 'MODULE:Pendulum-v1'}",
        "EnvironmentParameters.kwargs = {'a': [@registered_here()]}",
        "EnvironmentParameters.env = %os.getcwd",
        "include 'more.gin'",
        "HRLGraphManager.agents_params = [@load_level()]\nload_level.trust = True",
    ],
)
def test_a_foreign_run_that_names_code_is_refused(theirs, opening, line):
    (theirs.folder.root / "more.gin").write_text(f"import {theirs.module}")
    theirs.add(line)
    with pytest.raises(UsageError, match="--trust, or trust=True"):
        opening(theirs.folder.root)
    assert not theirs.mark.exists()
    assert str(theirs.folder.root) not in sys.path


def test_a_foreign_run_without_code_opens_and_adds_nothing_to_the_path(theirs, monkeypatch):
    theirs.add("train.module_paths = ['FOLDER']")
    monkeypatch.chdir(theirs.folder.root)
    before = list(sys.path)
    assert load_task(".")[0].env == "Pendulum-v1"
    assert str(theirs.folder.root) not in resume(".").text()
    assert sys.path == before


def test_a_config_that_is_a_link_is_still_the_runs(theirs, tmp_path):
    theirs.add("import MODULE")
    theirs.folder.config.symlink_to(theirs.folder.config.rename(theirs.folder.root / "real.gin"))
    with pytest.raises(UsageError, match="--trust"):
        load_task(theirs.folder.root)


def test_trust_imports_the_module_beside_the_config(theirs):
    theirs.add("import MODULE")
    assert load_level(theirs.folder.root, trust=True).frozen
    assert theirs.mark.exists()


def test_a_signed_run_needs_no_trust_until_it_is_edited_or_another_user_opens_it(
    theirs, monkeypatch
):
    theirs.add("import json")
    theirs.folder.config.write_text(text := signed(theirs.folder.config.read_text()))
    load_task(theirs.folder.root)
    for edited in (text.replace("import json", "import csv"), text + "import csv\n"):
        theirs.folder.config.write_text(edited)
        with pytest.raises(UsageError, match="not signed as your own"):
            load_task(theirs.folder.root)
    theirs.folder.config.write_text(text)
    monkeypatch.setenv("XDG_CONFIG_HOME", "/nowhere")
    with pytest.raises(UsageError, match="not signed as your own"):
        load_task(theirs.folder.root)


def test_a_signature_does_not_cover_a_module_that_was_put_into_the_run(theirs):
    theirs.add("import MODULE")
    theirs.folder.config.write_text(signed(theirs.folder.config.read_text()))
    with pytest.raises(UsageError, match="own folder is searched only with --trust"):
        load_task(theirs.folder.root)
    assert not theirs.mark.exists()


def test_the_users_own_command_resumes_a_run_that_names_the_same_code(theirs, tmp_path):
    folder, own = theirs.folder, TINY + "import json"
    folder.write_record({})
    folder.config.write_text(RunConfig(read_config([], [own])).text())
    RunConfig(read_config([], [own]), folder, {})
    theirs.add("import MODULE")
    with pytest.raises(UsageError, match=f"would run the module {theirs.module}"):
        RunConfig(read_config([], [own]), folder, {})


def test_a_loaded_level_is_checked_too_and_stays_open_once_it_was_trusted(theirs, tmp_path):
    theirs.add("import json")
    levels = "[@level_0/AgentParameters(), @level_1/load_level()]"
    lines = [
        f"HRLGraphManager.agents_params = {levels}\ntrain.graph_manager = @HRLGraphManager()",
        "EnvironmentParameters.env = 'Pendulum-v1'\nAgentParameters.agent = @TD3Agent",
        "AgentParameters.memory_size = 10\nTD3Agent.hidden_sizes = [2]",
        "load_level.root_dir = 'theirs'\nload_level.level = 'level_1'",
    ]
    with pytest.raises(UsageError, match="would run the module json"):
        RunConfig(read_config([], lines))
    mine = RunFolder(tmp_path / "mine")
    with trusting():
        config = RunConfig(read_config([], lines))
        config.settings.graph_manager.create_graph().close()
        mine.write_record(config.record())
        (stray := mine.sources / "stray/deeper/config.gin").parent.mkdir(parents=True)
        stray.write_text("import json")
        config.write(mine)
    assert stray.read_text() == "import json"
    load_task(mine.root)
    [copy] = mine.sources.glob("*/config.gin")
    copy.write_text(copy.read_text().replace("import json", "import csv"))
    with pytest.raises(UsageError, match="would run the module csv"):
        load_task(mine.root)


@pytest.mark.parametrize("name", ["train", "evaluate", "export"])
def test_each_command_refuses_a_foreign_runs_code(theirs, name, capsys):
    theirs.add("import MODULE")
    assert command(name, "--root_dir", theirs.folder.root) == 2
    assert "--trust" in capsys.readouterr().err
    assert not theirs.mark.exists()


def test_load_refuses_it_and_a_run_that_was_trusted_and_saved_needs_no_trust(theirs, tmp_path):
    theirs.add("import json")
    with pytest.raises(UsageError, match="trust=True"):
        tf_hrl.load(theirs.folder.root)
    with closing(tf_hrl.load(theirs.folder.root, trust=True)) as model:
        model.save(tmp_path / "mine")
    load_task(tmp_path / "mine")
