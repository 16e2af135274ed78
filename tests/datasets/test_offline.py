"""Offline runs: they learn, resume, export, and leave the environment alone."""

import json
import shutil
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import tf_hrl
from tests import toys
from tests.api.tiny import bits
from tests.commands import TINY, command, metrics, weights
from tests.datasets.files import Line, saved, walks
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.npz import read_npz
from tf_hrl.graph import EnvironmentParameters
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving import load_policy
from tf_hrl.serving.evaluation import evaluate_export
from tf_hrl.sweep.verdict import judge_run

AGENTS = {"gcbc": "BC", "gciql": "IQL", "hiql": "HIQL", "planner_offline": "BC"}
BRIEF = {
    "TaskParameters.eager": True,
    "BCAgent.hidden_sizes": [4],
    "BCAgent.batch_size": 4,
    "ScheduleParameters.steps_between_evaluation_periods": 2,
    "VisualizationParameters.log_every_steps": 2,
    "VisualizationParameters.tensorboard": False,
    "train.report": False,
}
FLAGS = [f"--gin_param={key} = {value}" for key, value in BRIEF.items()]


@pytest.mark.parametrize("preset", AGENTS)
def test_each_preset_learns_to_reach_goals(tmp_path, monkeypatch, preset):
    agent = f"{AGENTS[preset]}Agent"
    settings = {
        f"{agent}.hidden_sizes": [16, 16],
        f"{agent}.batch_size": 64,
        f"{agent}.learning_rate": 5e-3,
        "ScheduleParameters.evaluation_steps": 0,
    }
    settings |= {
        "hiql": {"SampledGoals.subgoal_steps": 3, "HIQLAgent.discount": 0.9},
        "gciql": {"IQLAgent.discount": 0.9, "IQLAgent.imitation_weight": 0.1},
        "planner_offline": {"Planner.max_nodes": 32},
    }.get(preset, {})
    model = tf_hrl.Model(preset, Line, settings=settings, dataset=saved(tmp_path, walks()))
    with monkeypatch.context() as patch:
        patch.setattr(Line, "step", None)
        model.train(1500, progress_bar=False)
    successes = []
    for seed in range(12):
        np.random.seed(seed)  # noqa: NPY002
        env, is_first, over = Line(), True, False
        place, info = env.reset()
        while not over:
            action = model.act({"observation": place, "desired_goal": env.goal}, is_first)
            place, _, terminated, truncated, info = env.step(action)
            is_first, over = False, terminated or truncated
        successes.append(info["success"])
    assert all(successes)


def test_a_run_without_an_environment_resumes_exactly_and_knows_its_dataset(tmp_path, capsys):
    path, whole, cut = saved(tmp_path, walks(2, 4)), tmp_path / "whole", tmp_path / "cut"
    train = ["train", "--gin_file=gcbc", *FLAGS]
    assert command(*train, "--dataset", path, "--root_dir", whole, "--max_steps=4") == 0
    assert "Finished 4 updates" in capsys.readouterr().out
    assert command(*train, "--dataset", path, "--root_dir", cut, "--max_steps=2") == 0
    moved = shutil.move(path, tmp_path / "moved.npz")
    assert command(*train, "--dataset", moved, "--root_dir", cut, "--max_steps=4") == 0
    assert (weights(cut), metrics(cut)) == (weights(whole), metrics(whole))
    assert [line["levels"][0]["updates"] for line in metrics(cut)] == [2, 4]

    policy = load_policy(cut)
    assert {"observation_observation", "observation_desired_goal"} < set(
        policy.description["inputs"]
    )
    assert command("evaluate", "--root_dir", cut) == 2
    assert "Pass --env" in capsys.readouterr().err

    shutil.move(saved(tmp_path, walks(2, 4, seed=1)), moved)
    assert command("train", "--root_dir", cut, "--max_steps=6") == 2
    assert "The dataset has changed" in capsys.readouterr().err
    assert weights(cut) == weights(whole)


def test_evaluation_takes_its_goals_from_the_info_and_repeats(tmp_path):
    settings = BRIEF | {"EnvironmentEpisodes.num_steps": 1, "EnvironmentParameters.max_frames": 2}
    model = tf_hrl.Model("gcbc", Line, settings=settings, dataset=saved(tmp_path, walks(2, 4)))
    model.train(2, progress_bar=False)
    assert [(x["phase"], x["env_steps"]) for x in model.metrics] == [("train", 2), ("eval", 2)]
    model.save(tmp_path / "run")
    assert bits(tf_hrl.load(tmp_path / "run")) == bits(model)

    played = []
    for more in ([], ["--checkpoint=last"]):
        (tmp_path / "episodes.npz").unlink(missing_ok=True)  # Playing needs no dataset.
        file = tmp_path / "played.npz"
        assert (
            command(
                "evaluate",
                "--root_dir",
                tmp_path / "run",
                "--episodes=3",
                "--overwrite",
                "--save_episodes",
                file,
                *more,
            )
            == 0
        )
        played.append(read_npz(file))
    assert played[0].digest() == played[1].digest()
    goals = played[0].observations["desired_goal"][played[0].ends]
    assert len(np.unique(goals)) == 3
    assert (
        evaluate_export(tmp_path / "run", EnvironmentParameters(Line), 1).success_rate is not None
    )


def test_saved_episodes_are_those_that_were_scored(tmp_path, capsys):
    (tmp_path / "tiny.gin").write_text(TINY)
    run, file = ["--root_dir", tmp_path / "run"], tmp_path / "played.npz"
    train = ["train", "--gin_file", tmp_path / "tiny.gin", "--eager"]
    assert command(*train, *run) == 0
    capsys.readouterr()
    # More episodes than there are copies, so that some copies play on without counting.
    assert command("evaluate", *run, "--episodes=27", "--per_episode", "--save_episodes", file) == 0
    lines = [x for x in capsys.readouterr().out.splitlines() if x.startswith('{"seed"')]
    episodes = read_npz(file)
    assert episodes.lengths.tolist() == [2] * 27
    returns = [json.loads(line)["return"] for line in lines]
    np.testing.assert_allclose(episodes.rewards.reshape(27, 2).sum(axis=1), returns, rtol=1e-5)
    few = "--gin_param=DatasetParameters.pretraining_updates = 1"
    assert command(*train, "--dataset", file, "--root_dir", tmp_path / "shown", few) == 0


def test_a_dict_without_a_desired_goal_gets_one_if_it_is_clear_which(tmp_path):
    def model(*entries):
        arrays = walks(2, 4)
        places = dict.fromkeys((f"observations/{x}" for x in entries), arrays.pop("observations"))
        return tf_hrl.Model("gcbc", settings=BRIEF, dataset=saved(tmp_path, arrays | places))

    space = model("achieved_goal", "speed").graph.policy.observation_space
    assert set(space) == {"achieved_goal", "desired_goal", "speed"}
    with pytest.raises(UsageError, match=r"has only \['place', 'speed'\]. It needs the entry"):
        model("place", "speed")


def test_an_environment_without_a_goal_is_refused_before_training(tmp_path):
    def make():
        return toys.Noise(Line.observation_space, Line.action_space)

    with pytest.raises(UsageError, match="the info of reset has no observation under that key"):
        tf_hrl.Model("gcbc", make, dataset=saved(tmp_path, walks(2, 4)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"DatasetParameters.path": None}, "has nothing to learn from. Pass --dataset"),
        ({"ScheduleParameters.improve_steps": "@EnvironmentEpisodes()"}, "which counts updates"),
        (
            {
                "EnvironmentParameters.env": "Pendulum-v1",
                "EnvironmentParameters.goal_info_key": None,
            },
            r"the environment's are \(3,\)",
        ),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, settings, message):
    settings = {"DatasetParameters.path": saved(tmp_path, walks(2, 4))} | settings
    with pytest.raises(UsageError, match=message):
        tf_hrl.Model("gcbc", settings=settings)


class Numbered(Line):
    """Task 1 always succeeds, and task 2 never does."""

    num_tasks = 2

    def reset(self, *, seed=None, options=None):
        place, _ = super().reset(seed=seed)
        self.is_easy = (options or {}).get("task_id") == 1
        return place, {"goal": self.goal}

    def step(self, action):
        return self.place, float(self.is_easy), True, False, {"success": self.is_easy}


gymnasium.register("Numbered-v0", Numbered, max_episode_steps=5)


def test_evaluate_goes_through_numbered_tasks_and_reports_each(tmp_path, capsys):
    data, root = f"--dataset={saved(tmp_path, walks(2))}", f"--root_dir={tmp_path / 'run'}"
    flags = ["--gin_file=gcbc", "--env=Numbered-v0", "--max_steps=2", data, root]
    assert command("train", *flags, *FLAGS, "--gin_param=EnvironmentEpisodes.num_steps=1") == 0
    capsys.readouterr()
    assert command("evaluate", root, "--episodes=4") == 0
    first, second, *_, last = capsys.readouterr().out.splitlines()
    assert (first[:16], second[:16]) == ("Task 1: return 1", "Task 2: return 0")
    assert {"episodes": 4, "success_rate": 0.5}.items() <= json.loads(last).items()
    assert judge_run(RunFolder(tmp_path / "run"))["figures"]["success_rate"] == 0.5
    with closing(tf_hrl.load(tmp_path / "run")) as model:
        assert model.evaluate(4).metrics["success_rate"] == 0.5

    assert command("export", root, "--checkpoint=last") == 0
    assert command("evaluate", root, "--trace") == 2
    assert "Name its weights with --checkpoint" in capsys.readouterr().err


class Cluttered(Line):
    """The middle of its three numbers is the place. Its goal is a whole state, or the place."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, is_short=False):
        self.is_short = is_short

    def reset(self, **options):
        place, info = super().reset(**options)
        return cluttered(place), info if self.is_short else {"goal": cluttered(info["goal"])}

    def step(self, action):
        place, *rest = super().step(action)
        return cluttered(place), *rest


def cluttered(places):
    return np.concatenate([np.sin(40 * places), places, np.cos(70 * places)], axis=-1, dtype="f")


def cluttered_walks(folder):
    arrays = walks()
    return saved(folder, arrays, observations=cluttered(arrays["observations"]))


@pytest.mark.parametrize("is_short", [False, True])
def test_goals_can_be_chosen_elements_whether_the_task_gives_all_or_just_those(tmp_path, is_short):
    settings = {"EnvironmentParameters.goal_indices": [1], "ScheduleParameters.evaluation_steps": 0}
    settings["EnvironmentParameters.kwargs"] = {"is_short": is_short}
    with closing(
        tf_hrl.Model("gcbc", Cluttered, 100, settings, dataset=cluttered_walks(tmp_path))
    ) as model:
        model.train(600, progress_bar=False)
        assert model.graph.levels[0].in_action_space.size == 1
        policy = toys.exported(model.graph, tmp_path / "policy")
        task = EnvironmentParameters(Cluttered, {"is_short": is_short})
        assert evaluate_export(policy.path, task, 20).metrics["success_rate"] >= 0.9
    place = np.float32([1])
    seen = {"observation": cluttered(place), "achieved_goal": place}
    left, right = (policy.act(seen | {"desired_goal": place + x}, True)[0] for x in (-3, 3))
    assert left < -0.3 < 0.3 < right


def test_chosen_elements_need_no_environment_and_may_lie_in_joined_entries(tmp_path):
    arrays = walks()
    first, second = np.split(cluttered(arrays.pop("observations")), [1], axis=1)
    data = saved(tmp_path, arrays | {"observations/z": first, "observations/a": second})
    settings = {
        "EnvironmentParameters.goal_indices": [1],
        "DatasetParameters.observation_keys": ["z", "a"],
    }
    with closing(tf_hrl.Model("gcbc", None, 100, settings, dataset=data)) as model:
        model.train(600, progress_bar=False)
        policy = toys.exported(model.graph, tmp_path / "policy")
    played = evaluate_export(policy.path, EnvironmentParameters(Cluttered), 20)
    assert played.metrics["success_rate"] >= 0.9


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (None, r"the shape \(1,\), and an observation \(3,\). Set .*goal_indices"),
        ([0, 1], r"the shape \(1,\), and an observation \(3,\)"),
        ([3], "goal_indices has the index 3, but the observation has 3 elements"),
        ([], "must list elements"),
    ],
)
def test_a_short_goal_needs_its_elements(tmp_path, indices, message):
    settings = {
        "EnvironmentParameters.goal_indices": indices,
        "EnvironmentParameters.kwargs": {"is_short": True},
    }
    with pytest.raises(UsageError, match=message):
        tf_hrl.Model("gcbc", Cluttered, settings=settings, dataset=cluttered_walks(tmp_path))
