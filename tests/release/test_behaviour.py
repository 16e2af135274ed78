"""Where the behaviour of format 1 goes, and where it does not."""

import pytest

from tests.commands import command
from tests.release.kept import DATA, copy_of
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.runs import files
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_settings
from tf_hrl.runs.stored_config import plan_run, plan_stored, write_stored

OLD, NEW = (1, False, False), (2, True, True)


def behaviours(settings):
    """The environment's version, and then each level's settings."""
    graph = settings.graph_manager
    levels = graph.agents_params
    return [
        graph.env_params.reading_version,
        *((x.reading_version, x.share_goal_statistics, x.absorbing_terminals) for x in levels),
    ]


def built(*arguments):
    plan = plan_run(read_config(*arguments))
    return Builder(plan).build(plan.root)


@pytest.mark.parametrize("name", ["hac", "own_function"])
def test_it_is_spelt_out_when_the_run_moves_to_format_2_and_when_its_config_is_repeated(
    name, tmp_path
):
    folder = RunFolder(copy_of(name, tmp_path))
    assert behaviours(built([folder.config])) == [1, OLD, OLD]
    write_stored(folder, plan_stored(folder), [])
    folder.write_record(folder.read_record())
    assert folder.read_record()["format_version"] == 2
    assert behaviours(load_settings(folder.root)) == [1, OLD, OLD]


def test_a_repeat_may_ask_for_the_new_behaviour():
    settings = built([DATA / "hac/run/config.gin"], ["AgentParameters.reading_version = 2"])
    assert behaviours(settings) == [1, *[(2, False, False)] * 2]


def test_the_same_function_gives_a_new_run_the_new_behaviour():
    settings = built([], ["import kept_tasks\ntrain.graph_manager = @kept_graph_manager()"])
    assert behaviours(settings) == [2, NEW, NEW]


def test_a_loaded_level_keeps_it_among_new_levels():
    params = [
        "HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/load_level()]",
        f"load_level.root_dir = {str(DATA / 'hac/run')!r}",
        "load_level.level = 'level_1'",
    ]
    assert behaviours(built(["hac"], params)) == [2, NEW, OLD]


class CrashError(Exception):
    pass


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_crash_while_resuming_leaves_a_folder_that_still_has_it(writes, tmp_path, monkeypatch):
    root, left, replacing = copy_of("sac_hindsight", tmp_path), [None] * writes, files.replacing

    def crashing(path):
        if not left:
            raise CrashError
        left.pop()
        return replacing(path)

    monkeypatch.setattr(files, "replacing", crashing)
    with pytest.raises(CrashError):
        command("train", "--root_dir", root, "--max_steps", 60, "--eager")
    assert behaviours(load_settings(root)) == [1, OLD]
    assert RunFolder(root).read_record()["format_version"] == (2 if writes == 2 else 1)


def test_processes_average_gradients_in_an_old_run_and_parameters_in_a_new_one():
    assert load_settings(DATA / "two_workers/run").task().average_every is None
    assert built(["td3"], ["train.workers = 2"]).task().average_every == "auto"
    assert built(["td3"], ["train.average_gradients = True"]).task().average_every is None
    assert built(["td3"], ["TaskParameters.average_every = 7"]).task().average_every == 7
