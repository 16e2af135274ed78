"""The experiments behind each table of docs/results.md."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ogbench_play
from harness import CONTENDERS, REPOSITORY
from records import SEEDS

from tf_hrl.sweep.trials import Trial, Variant, trials_of

Settings = Mapping[str, Any]

ENV, KWARGS = "EnvironmentParameters.env", "EnvironmentParameters.kwargs"
STOP = {"TaskParameters.apply_stop_condition": True}
# Without evaluations the last weights are exported, so no lucky checkpoint is picked.
LAST_WEIGHTS = {"ScheduleParameters.evaluation_steps": 0}
ESTIMATION_STEPS = 3200  # of random play before training, to find what a preset leaves open


class Experiment(NamedTuple):
    """One row of a table: a config on several seeds."""

    task: str
    method: str
    config: str
    settings: Settings
    bindings: Sequence[str] = ()
    prepare: Callable[[], object] = bool  # makes any files that the runs need
    # For a run that stops at a stricter threshold: the mark, and changes to the task that judges.
    mark: float | None = None
    judged_with: Settings = {}  # noqa: RUF012
    seeds: Sequence[int] = SEEDS

    @property
    def row(self) -> str:
        return f"{self.task}: {self.method}"

    def trials(self, root: Path) -> list[Trial]:
        overrides = {"train.report": False, **self.settings}
        variant = Variant(self.row, [self.config], self.bindings, overrides=overrides)
        return trials_of(variant, self.seeds, root / variant.folder_name)


def preset(task: str, name: str, settings: Settings | None = None, **more: Any) -> Experiment:
    return Experiment(task, f"`{name}`", name, settings or {}, **more)


def passing(threshold: float | None, metric: str = "success_rate") -> dict[str, Any]:
    return {
        "PresetValidationParameters.metric": metric,
        "PresetValidationParameters.threshold": threshold,
    }


def until(threshold: float, episodes: int = 50, metric: str = "success_rate") -> dict[str, Any]:
    """Ends a run at its first evaluation that passes."""
    counts = ("PresetValidationParameters.episodes", "EnvironmentEpisodes.num_steps")
    return passing(threshold, metric) | STOP | dict.fromkeys(counts, episodes)


def every(steps: int) -> dict[str, Any]:
    return {"ScheduleParameters.steps_between_evaluation_periods": steps}


def goals(root: Path) -> Iterator[Experiment]:
    for env, steps, names in (
        ("PointMaze_UMaze-v3", 60_000, ("hiro", "hac", "her")),
        ("PointMaze_Large-v3", 150_000, ("planner", "her")),
        ("tf_hrl/SparseAntMaze-v0", 300_000, ("planner_ant_maze", "her_ant_maze")),
    ):
        settings = passing(0.9) | LAST_WEIGHTS | {"train.max_steps": steps - ESTIMATION_STEPS}
        settings[ENV] = env if "/" in env else f"gymnasium_robotics:{env}"
        yield from (preset(f"`{env}` in {steps:,} steps", name, settings) for name in names)


def key_door(root: Path) -> Iterator[Experiment]:
    task, settings = "Key and door", passing(1.0) | STOP
    yield preset(task, "hdqn", settings | {"ScheduleParameters.improve_steps": 198_000})
    for name in ("dqn_key_door", "explore"):
        yield preset(task, name, settings | {"train.max_steps": 405_000})


def options(root: Path) -> Iterator[Experiment]:
    yield preset("Four rooms", "option_critic", passing(0.9) | {ENV: "tf_hrl/FourRooms-v0"})


def until_solved(
    steps: int, episodes: int, metric: str = "success_rate", threshold: float = 0.999
) -> dict[str, Any]:
    budget = {"train.max_steps": steps, "PresetValidationParameters.episodes": 1}
    return until(threshold, episodes, metric) | budget


def stages(root: Path) -> Iterator[Experiment]:
    from stage_tasks import CRAFTING_EVENTS, TOUR_EVENTS

    for task, env, config, steps, mark, baseline in (
        ("Machine tending", "tf_hrl/MachineTending-v0", "options_tending", 100, 0.95, "explore"),
        ("Fetch", "gymnasium_robotics:FetchPickAndPlace-v4", "options_fetch", 100, 0.95, None),
        ("Crafting", "stage_tasks:Crafting-v0", "subtasks_crafting", 300, 0.9, "explore"),
        ("Tour", "stage_tasks:Tour-v0", "subtasks_tour", 500, 0.9, "explore"),
        ("Platform", "stage_tasks:Platform-v0", "pdqn", 100, 0.9, "ppo"),
    ):
        metric = "return_mean" if task == "Platform" else "success_rate"
        settings = until_solved(1000 * steps, 50, metric) | {ENV: env}
        name, is_contender = config.partition("_")[0], "_" in config
        config = str(CONTENDERS / f"{config}.gin") if is_contender else config
        yield Experiment(task, f"`{name}`", config, settings, mark=mark)
        events = {"Crafting": CRAFTING_EVENTS, "Tour": TOUR_EVENTS}.get(task, [])
        flat = settings | every(100 * steps) | {"EnvironmentParameters.events": events}
        if baseline:  # Fetch has its flat agents among the arms.
            yield preset(task, baseline, flat, mark=mark)


def exploration(root: Path) -> Iterator[Experiment]:
    config = str(CONTENDERS / "explore_minigrid.gin")
    for task, steps, without_bonus, hierarchy in (
        ("DoorKey-8x8", 150_000, 150_000, "hdqn_explore"),
        ("KeyCorridorS3R3", 3_000_000, 1_000_000, "subtasks"),
        ("ObstructedMaze-2Dlh", 10_000_000, 1_600_000, None),
    ):
        env = f"MiniGrid-{task}-v0"
        settings = until_solved(steps, 32) | every(min(steps // 6, 200_000))
        settings[ENV] = f"envpool:{env}"
        row = Experiment(task, "`explore`", config, settings, mark=0.9, judged_with={"env": env})
        yield row
        plain = settings | {"AgentParameters.learners": [], "train.max_steps": without_bonus}
        yield row._replace(method="Without the bonus", settings=plain)
        if hierarchy:
            own = settings | every(50_000) | {"train.max_steps": 500_000}
            path = str(CONTENDERS / f"{hierarchy}_minigrid.gin")
            yield row._replace(method=f"`{hierarchy}`", config=path, settings=own)


def arms(root: Path) -> Iterator[Experiment]:
    from fetch_expert import demonstrate

    task = "FetchPickAndPlace"
    settings = until_solved(100_000, 48, threshold=0.95) | every(10_000)
    settings[ENV] = f"gymnasium_robotics:{task}-v4"
    yield preset(task, "relay", settings | {"train.max_steps": 300_000}, mark=0.9)
    yield preset(task, "her", settings | every(25_000), mark=0.9)
    path = root.parent / "data" / "fetch-half-random.npz"
    shown, make = {"DatasetParameters.path": str(path)}, partial(demonstrate, path, 25, 0.5)
    yield preset(f"{task}, with demonstrations", "relay", settings | shown, mark=0.9, prepare=make)


def robots_in_mazes(root: Path) -> Iterator[Experiment]:
    for env, period, names in (
        ("gymnasium_robotics:AntMaze_UMaze-v5", 100_000, ("planner", "her")),
        ("tf_hrl/BlockMaze-v0", 50_000, ("planner_relay", "relay")),
    ):
        for name in names:
            steps = {"her": 500_000, "relay": 200_000}.get(name, 970_000)
            settings = until_solved(steps, 32, threshold=0.9) | every(period) | {ENV: env}
            yield preset(f"`{env.rpartition(':')[2]}`", name, settings, mark=0.8)


def cloning(root: Path) -> Iterator[Experiment]:
    from obstacle import demonstrate

    path = root.parent / "data" / "obstacle.npz"
    settings = LAST_WEIGHTS | passing(0.95) | {"PresetValidationParameters.episodes": 100}
    settings |= {ENV: "obstacle:Obstacle-v0", "DatasetParameters.path": str(path)}
    row = preset("Obstacle", "flow_bc", settings | {"train.max_steps": 5000})
    yield (row := row._replace(prepare=partial(demonstrate, path)))
    mean = ["BCAgent.hidden_sizes = [256, 256, 256]", "BCAgent.learning_rate = 1e-3"]
    mean += ["AgentParameters.acting = 'greedy'", "AgentParameters.agent = @BCAgent"]
    yield row._replace(method="A Gaussian policy's mean", bindings=mean)


def tuned(root: Path) -> Iterator[Experiment]:
    for task, names, baseline, threshold in (
        (
            "Point maze",
            ["hiro_point_maze", "hiro3_point_maze", "skills_point_maze", "ppo_over_td3_point_maze"],
            "td3_point_maze",
            None,
        ),
        ("Mountain car", ["hac_mountain_car", "hac3_mountain_car"], "td3_mountain_car", None),
        ("Four rooms", ["hdqn_four_rooms"], "dqn_four_rooms", None),
        (
            "Six states",
            ["hdqn_decision_process"],
            "dqn_decision_process",
            passing(0.17, "return_mean") | {"PresetValidationParameters.episodes": 5000},
        ),
        ("Chain", ["bootstrapped_dqn_chain"], "dqn_chain", passing(10, "return_mean")),
        ("Deep sea", ["bootstrapped_dqn_deep_sea"], "dqn_deep_sea", passing(0.99, "return_mean")),
    ):
        yield from (preset(task, name) for name in names)
        yield preset(task, baseline, threshold or passing(0.9))
    ends = ["EnvironmentParameters.success_fn = @on_termination"]
    for task, env, steps, bindings in (
        ("Point maze", "tf_hrl/PointMaze-v0", 900_000, []),
        ("Mountain car", "MountainCarContinuous-v0", 100_000, ends),
    ):
        settings = passing(0.9) | every(steps // 20) | {ENV: env, "train.max_steps": steps}
        yield preset(task, "explore", settings, bindings=bindings)


def ants(root: Path) -> Iterator[Experiment]:
    for task in ("Maze", "Push", "Fall"):
        yield preset(f"Ant {task}", f"hiro_ant_{task.lower()}_fast", seeds=range(3))


def learned(root: Path) -> Iterator[Experiment]:
    by_hand = [
        "level_1/AgentParameters.in_action_space = @GoalSpace()",
        "GoalSpace.relative = True",
        "GoalSpace.reward = 'progress'",
    ]
    position = [f"{KWARGS} = {{'show_position': True}}", "GoalSpace.low = -8", "GoalSpace.high = 8"]
    to_the_end = until(0.9) | {"TaskParameters.apply_stop_condition": False}
    for method, bindings in {
        "Learned goals": [],
        "Hand-picked x and y": by_hand + position,
        "The whole observation as the goal": by_hand,
    }.items():
        config = "hiro_learned_goals"
        yield Experiment("Mixed point maze", method, config, to_the_end, bindings)

    task = "Pixel point maze"
    yield Experiment(task, "Learned goals", "hiro_pixel_point_maze", until(0.9))
    torso = [
        "AgentParameters.input_filter = [@Resize(), @ObservationRescale(), @RewardRescale()]",
        "Resize.height = 16",
        "Resize.width = 16",
        "TD3Agent.torso = @Keypoints",
        "Keypoints.count = 8",
    ]
    pixels = until(0.9) | {ENV: "tf_hrl/PixelPointMaze-v0"}
    yield Experiment(task, "Flat TD3", "td3_point_maze", pixels, torso)

    task, room = "Open room", until(0.9, 100) | every(2000) | {ENV: "tf_hrl/PointRoom-v0"}
    config = str(REPOSITORY / "examples" / "manager_over_skills.gin")
    for seed in SEEDS:
        skills = root / f"skills-{seed}"
        flags = ["--gin_file=metra", f"--seed={seed}", "--max_steps=150000", f"--root_dir={skills}"]
        settings, discover = room | {"load_level.root_dir": str(skills)}, partial(run, *flags)
        method = "A new manager over frozen skills"
        yield Experiment(task, method, config, settings, prepare=discover, seeds=[seed])
    config = str(CONTENDERS / "skills_from_scratch.gin")
    yield Experiment(task, "That hierarchy from scratch", config, room)
    yield Experiment(task, "`hiro`, with hand-picked goals", "hiro", room)


def on_ogbench(path: Path, env: str, episodes: int = 250) -> dict[str, Any]:
    """The last weights play that many episodes, shared among the five tasks."""
    return LAST_WEIGHTS | {
        "DatasetParameters.path": str(path),
        ENV: f"ogbench:{env}",
        "PresetValidationParameters.metric": "success_rate",
        "PresetValidationParameters.episodes": episodes,
    }


def offline(root: Path) -> Iterator[Experiment]:
    def make(maze: str, kind: str, path: Path) -> None:
        from ogbench_mazes import make_dataset

        if not path.exists():
            make_dataset(maze, kind, path)

    for maze, kind, others in (
        ("medium", "navigate", ["hiql", "gcbc"]),
        ("giant", "stitch", ["gcbc"]),
        ("teleport", "navigate", []),
    ):
        path = root.parent / "data" / f"pointmaze-{maze}-{kind}.npz"
        settings, prepare = (
            on_ogbench(path, f"pointmaze-{maze}-v0"),
            partial(make, maze, kind, path),
        )
        for name in ("planner_offline", *others):
            yield (row := preset(path.stem, name, settings, prepare=prepare))
            if name == "hiql":
                wider = [
                    "HIQLAgent.hidden_sizes = [128, 128, 128]",
                    "SampledGoals.random_policy_share = 0",
                ]
                yield row._replace(method="`hiql`, wider", bindings=wider)


def play(root: Path) -> Iterator[Experiment]:
    goals = ["AgentParameters.in_action_space = @ObjectGoals()", "ObjectGoals.reward = 'sparse'"]
    goals += ["ObjectGoals.show_gap = True"]
    baselines = {  # with the goals and layers of `dqc_objects`, and OGBench's settings for arms
        "gciql": ["IQLAgent.hidden_sizes = [128, 128, 128]", "IQLAgent.imitation_weight = 1"],
        "hiql": ["HIQLAgent.hidden_sizes = [128, 128, 128]", "SampledGoals.subgoal_steps = 10"],
    }
    for task, count, mark in (
        ("cube-single", 500, 0.75),
        ("puzzle-3x3", 500, 0.85),
        ("scene", 200, None),
    ):
        path = root.parent / "data" / f"{task}-play"
        settings = on_ogbench(path, f"{task}-v0") | {"DatasetParameters.episodes": count}
        row = preset(
            path.name, "dqc_objects", settings | passing(mark), seeds=range(3 if mark else 1)
        )
        yield (row := row._replace(prepare=partial(ogbench_play.make_dataset, task, path, count)))
        brief = row._replace(seeds=[0], settings=row.settings | on_ogbench(path, f"{task}-v0", 100))
        for name, own in baselines.items() if mark else ():
            yield brief._replace(method=f"`{name}`, same goals", config=name, bindings=goals + own)
        for width in (64, 192) if task == "puzzle-3x3" else ():
            layers = [f"FlowQAgent.hidden_sizes = {[width] * 3}"]
            yield brief._replace(method=f"The first, with 3 × {width}", bindings=layers)
        if task == "cube-single":
            yield brief._replace(method="`dqc`", config="dqc")

    path = root.parent / "data" / "cube-single-task.npz"
    make = partial(ogbench_play.make_single_task, path.with_name("cube-single-play"), 100, path)
    settings = on_ogbench(path, ogbench_play.SINGLE_TASK, 100) | passing(0.9)
    row = preset(
        "cube-single, one task", "qc", settings | {"train.max_steps": 100_000}, seeds=range(3)
    )
    yield row._replace(prepare=make)
    alone = {name: x for name, x in row.settings.items() if name != "DatasetParameters.path"}
    yield row._replace(method="`qc` without the dataset", seeds=[0], settings=alone)


def demonstrations(root: Path) -> Iterator[Experiment]:
    path, expert = root / "demonstrations.npz", f"--root_dir={root / 'expert'}"

    def demonstrate() -> None:
        if not path.exists():
            run("--gin_file=hiro_point_maze", "--seed=100", expert)
            run(expert, "--episodes=20", f"--save_episodes={path}", command="evaluate")

    task = "Point maze"
    settings = passing(0.9) | STOP | every(5000) | {"EnvironmentEpisodes.num_steps": 20}
    shown = settings | {"DatasetParameters.path": str(path)}
    yield Experiment(task, "`hiro` with 20 demonstrations", "hiro", shown, (), demonstrate)
    yield preset(task, "hiro", settings)


def memory(root: Path) -> Iterator[Experiment]:
    for task, name, agent, settings, steps in (
        ("T-maze with a cue", "cue_maze", "DQNAgent", (0.9, 5_000), 60_000),
        ("Pendulum without velocity", "pendulum", "SACAgent", (-250, 2_500), 50_000),
    ):
        config, (threshold, period) = str(CONTENDERS / f"memory_{name}.gin"), settings
        metric = "success_rate" if name == "cue_maze" else "return_mean"
        own = until(threshold, metric=metric) | every(period) | {"train.max_steps": steps}
        yield Experiment(task, "With memory", config, own)
        yield Experiment(task, "Without", config, own | {f"{agent}.recurrence": None})


def deep_sea(root: Path) -> Iterator[Experiment]:
    for size in (10, 30, 50):
        episodes = 3 * size**2 + 700  # fewer than bsuite allows, which only counts against a run
        settings = every(200 * size) | {
            KWARGS: {"size": size},
            "ScheduleParameters.improve_steps": size * episodes,
            "VisualizationParameters.log_every_steps": 20 * size,
        }
        yield preset(f"Size {size}, {episodes:,} episodes", "bootstrapped_dqn_deep_sea", settings)


def run(*flags: str, command: str = "train") -> None:
    subprocess.run([sys.executable, REPOSITORY / "scripts" / f"{command}.py", *flags], check=True)


TABLES = {
    table.__name__: table
    for table in (
        goals,
        key_door,
        options,
        stages,
        exploration,
        arms,
        robots_in_mazes,
        cloning,
        tuned,
        ants,
        learned,
        offline,
        play,
        demonstrations,
        memory,
        deep_sea,
    )
}
