"""The experiments behind each table of docs/results.md."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ogbench_play
from harness import CONTENDERS, REPOSITORY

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
    seeds: Sequence[int]
    settings: Settings
    bindings: Sequence[str] = ()
    prepare: Callable[[], object] = bool  # makes any files that the runs need
    # For a run that stops at a stricter threshold: the mark, and changes to the task that judges.
    mark: float | None = None
    judged_with: Settings = {}  # noqa: RUF012

    @property
    def row(self) -> str:
        return f"{self.task}: {self.method}"

    def trials(self, root: Path) -> list[Trial]:
        overrides = {"train.report": False, **self.settings}
        variant = Variant(self.row, [self.config], self.bindings, overrides=overrides)
        return trials_of(variant, self.seeds, root / variant.folder_name)


def preset(task: str, name: str, seeds: int, settings: Settings | None = None) -> Experiment:
    return Experiment(task, f"`{name}`", name, range(seeds), settings or {})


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
    for env, steps, threshold, names in (
        ("PointMaze_UMaze-v3", 30_000, 0.9, ("planner", "her", "relay")),
        ("PointMaze_Medium-v3", 75_000, 0.9, ("planner", "her")),
        ("PointMaze_Large-v3", 150_000, 0.9, ("planner", "her")),
        ("FetchReach-v4", 30_000, 0.95, ("planner", "her")),
        ("PointMaze_UMaze-v3", 60_000, 0.9, ("her", "hiro", "hac")),
        ("PointMaze_Medium-v3", 200_000, 0.9, ("hiro",)),
        ("tf_hrl/SparseAntMaze-v0", 300_000, 0.9, ("planner_ant_maze", "her_ant_maze")),
        ("tf_hrl/SparseAntComplex-v0", 1_000_000, 0.8, ("planner_ant_complex",)),
    ):
        is_ours = "/" in env
        for name in names:
            budget = steps - ESTIMATION_STEPS
            settings = passing(threshold) | LAST_WEIGHTS | {"train.max_steps": budget}
            settings[ENV] = env if is_ours else f"gymnasium_robotics:{env}"
            yield preset(f"`{env}` in {steps:,} steps", name, 3 if is_ours else 10, settings)


def key_door(root: Path) -> Iterator[Experiment]:
    task, settings = "Key and door", passing(1.0) | STOP
    yield preset(task, "hdqn", 10, settings | {"ScheduleParameters.improve_steps": 198_000})
    for name, seeds in (("dqn_key_door", 10), ("explore", 3)):
        yield preset(task, name, seeds, settings | {"train.max_steps": 405_000})


def options(root: Path) -> Iterator[Experiment]:
    yield preset("Four rooms", "option_critic", 5, passing(0.9) | {ENV: "tf_hrl/FourRooms-v0"})


def until_solved(
    steps: int, episodes: int, metric: str = "success_rate", threshold: float = 0.999
) -> dict[str, Any]:
    budget = {"train.max_steps": steps, "PresetValidationParameters.episodes": 1}
    return until(threshold, episodes, metric) | budget


def stages(root: Path) -> Iterator[Experiment]:
    from stage_tasks import CRAFTING_EVENTS, TOUR_EVENTS

    for task, env, config, steps, mark, baselines in (
        ("Machine tending", "tf_hrl/MachineTending-v0", "options_tending", 100, 0.95, "sac ppo"),
        ("Fetch", "gymnasium_robotics:FetchPickAndPlace-v4", "options_fetch", 100, 0.95, "her"),
        ("Crafting", "stage_tasks:Crafting-v0", "subtasks_crafting", 300, 0.9, "dqn"),
        ("Tour", "stage_tasks:Tour-v0", "subtasks_tour", 500, 0.9, "sac"),
        ("Platform", "stage_tasks:Platform-v0", "pdqn", 100, 0.9, "ppo"),
    ):
        metric = "return_mean" if task == "Platform" else "success_rate"
        settings = until_solved(1000 * steps, 50, metric) | {ENV: env}
        name, is_contender = config.partition("_")[0], "_" in config
        config = str(CONTENDERS / f"{config}.gin") if is_contender else config
        yield Experiment(task, f"`{name}`", config, range(5), settings, mark=mark)
        events = {"Crafting": CRAFTING_EVENTS, "Tour": TOUR_EVENTS}.get(task, [])
        flat = settings | every(200 * steps) | {"EnvironmentParameters.events": events}
        if task == "Tour":  # the networks and the updates of `subtasks`' worker
            flat |= {"SACAgent.hidden_sizes": [64, 64], "EnvironmentParameters.num_envs": 16}
            flat |= {"AgentParameters.updates_per_step": 0.125}
        yield from (preset(task, x, 1, flat)._replace(mark=mark) for x in baselines.split())


def exploration(root: Path) -> Iterator[Experiment]:
    config = str(CONTENDERS / "explore_minigrid.gin")
    for task, steps, without_bonus, seeds in (
        ("DoorKey-8x8", 150_000, 150_000, 3),
        ("DoorKey-16x16", 3_000_000, 1_600_000, 3),
        ("MultiRoom-N6", 3_000_000, 1_000_000, 3),
        ("KeyCorridorS3R3", 3_000_000, 1_000_000, 3),
        ("KeyCorridorS4R3", 10_000_000, 3_000_000, 3),
        ("ObstructedMaze-2Dlh", 10_000_000, 1_600_000, 3),
        ("ObstructedMaze-1Q", 3_000_000, 3_000_000, 1),
        ("DoorKey-8x8 with noise", 1_000_000, 400_000, 3),
    ):
        env = "NoisyDoorKey-v0" if "noise" in task else f"MiniGrid-{task}-v0"
        settings = until_solved(steps, 32) | every(min(steps // 6, 200_000))
        # In most layouts of EnvPool 1.2.5's MultiRoom, no way leads from the start to the goal.
        settings[ENV] = env if "noise" in task or "Room" in task else f"envpool:{env}"
        if "noise" in task:
            settings["EnvironmentParameters.ignored_keys"] = []
        row = Experiment(task, "`explore`", config, range(seeds), settings)
        yield (row := row._replace(mark=0.9, judged_with={"env": env}))
        plain = settings | {"AgentParameters.learners": []}
        plain["train.max_steps"] = without_bonus
        yield row._replace(method="Without the bonus", seeds=[0], settings=plain)
        if name := {"DoorKey-8x8": "hdqn_explore", "KeyCorridorS3R3": "subtasks"}.get(task):
            own = settings | every(50_000) | {"train.max_steps": 500_000}
            path, count = str(CONTENDERS / f"{name}_minigrid.gin"), 1 if name == "subtasks" else 3
            yield row._replace(method=f"`{name}`", config=path, seeds=range(count), settings=own)


def arms(root: Path) -> Iterator[Experiment]:
    from fetch_expert import demonstrate

    def rows(task: str, env: str, steps: int, seeds: int, more: Settings) -> list[Experiment]:
        settings = until_solved(steps, 48, threshold=0.95) | every(10_000) | {ENV: env, **more}
        flat = settings | {"train.max_steps": 100_000} | every(25_000)
        both = preset(task, "relay", seeds, settings), preset(task, "her", 1, flat)
        return [row._replace(mark=0.9) for row in both]

    for task, steps, seeds in (("Push", 100, 5), ("PickAndPlace", 300, 3), ("Slide", 1000, 1)):
        env = f"gymnasium_robotics:Fetch{task}-v4"
        yield from rows(f"Fetch{task}", env, 1000 * steps, seeds, {})
        for share, kind in ((0.0, "scripted"), (0.5, "half random")) if "Pick" in task else ():
            path = root.parent / "data" / f"fetch-{share}.npz"
            shown, make = (
                {"DatasetParameters.path": str(path)},
                partial(demonstrate, path, 25, share),
            )
            both = rows(f"Fetch{task}, 25 episodes, {kind}", env, 100_000, 3, shown)
            yield from (row._replace(prepare=make) for row in both)


def robots_in_mazes(root: Path) -> Iterator[Experiment]:
    for env, period, names in (
        ("gymnasium_robotics:AntMaze_UMaze-v5", 100_000, {"planner": 3, "her": 1}),
        ("gymnasium_robotics:AntMaze_Medium-v5", 200_000, {"planner": 1}),
        ("tf_hrl/BlockMaze-v0", 50_000, {"planner_relay": 3, "planner": 1, "relay": 1, "her": 1}),
    ):
        for name, seeds in names.items():
            steps = 970_000 if "planner" in name else 200_000
            settings = until_solved(steps, 32, threshold=0.9) | every(period)
            task = f"`{env.rpartition(':')[2]}`"
            yield preset(task, name, seeds, settings | {ENV: env})._replace(mark=0.8)


def cloning(root: Path) -> Iterator[Experiment]:
    from obstacle import demonstrate

    path = root.parent / "data" / "obstacle.npz"
    settings = LAST_WEIGHTS | passing(0.95) | {"PresetValidationParameters.episodes": 100}
    settings |= {ENV: "obstacle:Obstacle-v0", "DatasetParameters.path": str(path)}
    row = preset("Obstacle", "flow_bc", 3, settings | {"train.max_steps": 5000})
    yield (row := row._replace(prepare=partial(demonstrate, path)))
    mean = ["BCAgent.hidden_sizes = [256, 256, 256]", "BCAgent.learning_rate = 1e-3"]
    mean += ["AgentParameters.acting = 'greedy'", "AgentParameters.agent = @BCAgent"]
    yield row._replace(method="A Gaussian policy's mean", bindings=mean)


def tuned(root: Path) -> Iterator[Experiment]:
    for task, names, baseline, threshold in (
        ("Chain", ["bootstrapped_dqn_chain"], "dqn_chain", passing(10, "return_mean")),
        ("Deep sea", ["bootstrapped_dqn_deep_sea"], "dqn_deep_sea", passing(0.99, "return_mean")),
        ("Mountain car", ["hac_mountain_car", "hac3_mountain_car"], "td3_mountain_car", None),
        (
            "Six states",
            ["hdqn_decision_process"],
            "dqn_decision_process",
            passing(0.17, "return_mean") | {"PresetValidationParameters.episodes": 5000},
        ),
        ("Four rooms", ["hdqn_four_rooms"], "dqn_four_rooms", None),
        (
            "Point maze",
            ["hiro_point_maze", "hiro3_point_maze", "skills_point_maze", "ppo_over_td3_point_maze"],
            "td3_point_maze",
            None,
        ),
        ("CartPole", ["dqn_cartpole", "ppo_cartpole"], None, None),
        ("Pendulum", ["ppo_pendulum", "sac_pendulum", "td3_pendulum"], None, None),
    ):
        yield from (preset(task, name, 10) for name in names)
        if baseline:
            yield preset(task, baseline, 5, threshold or passing(0.9))


def ants(root: Path) -> Iterator[Experiment]:
    for task in ("Maze", "Push", "Fall"):
        yield preset(f"Ant {task}", f"hiro_ant_{task.lower()}_fast", 3)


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
        yield Experiment("Mixed point maze", method, config, range(5), to_the_end, bindings)

    task = "Pixel point maze"
    yield Experiment(task, "Learned goals", "hiro_pixel_point_maze", range(3), until(0.9))
    torso = [
        "AgentParameters.input_filter = [@Resize(), @ObservationRescale(), @RewardRescale()]",
        "Resize.height = 16",
        "Resize.width = 16",
        "TD3Agent.torso = @Keypoints",
        "Keypoints.count = 8",
    ]
    pixels = until(0.9) | {ENV: "tf_hrl/PixelPointMaze-v0"}
    yield Experiment(task, "Flat TD3", "td3_point_maze", range(3), pixels, torso)

    config = str(CONTENDERS / "ant_maze_learned_goals.gin")
    yield Experiment("Ant Maze", "Learned goals", config, [0], until(0.8, 25))

    task, room = "Open room", until(0.9, 100) | every(2000) | {ENV: "tf_hrl/PointRoom-v0"}
    config = str(REPOSITORY / "examples" / "manager_over_skills.gin")
    for seed in range(5):
        skills = root / f"skills-{seed}"
        flags = ["--gin_file=metra", f"--seed={seed}", "--max_steps=150000", f"--root_dir={skills}"]
        settings, discover = room | {"load_level.root_dir": str(skills)}, partial(run, *flags)
        method = "A new manager over frozen skills"
        yield Experiment(task, method, config, [seed], settings, prepare=discover)
    config = str(CONTENDERS / "skills_from_scratch.gin")
    yield Experiment(task, "That hierarchy from scratch", config, range(5), room)
    yield Experiment(task, "`hiro`, with hand-picked goals", "hiro", range(5), room)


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
        ("medium", "navigate", {"hiql": 3, "gcbc": 3}),
        ("large", "navigate", {"gcbc": 1}),
        ("giant", "navigate", {}),
        ("medium", "stitch", {}),
        ("large", "stitch", {}),
        ("giant", "stitch", {}),
        ("teleport", "navigate", {"planner_offline": 1}),
    ):
        path = root.parent / "data" / f"pointmaze-{maze}-{kind}.npz"
        settings, prepare = (
            on_ogbench(path, f"pointmaze-{maze}-v0"),
            partial(make, maze, kind, path),
        )
        for name, seeds in ({"planner_offline": 3} | others).items():
            yield (row := preset(path.stem, name, seeds, settings)._replace(prepare=prepare))
            if name == "hiql":
                wider = [
                    "HIQLAgent.hidden_sizes = [128, 128, 128]",
                    "SampledGoals.random_policy_share = 0",
                ]
                yield row._replace(method="`hiql`, wider", seeds=[0], bindings=wider)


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
        row = preset(path.name, "dqc_objects", 3 if mark else 1, settings | passing(mark))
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
    row = preset("cube-single, one task", "qc", 3, settings | {"train.max_steps": 100_000})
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
    yield Experiment(
        task, "`hiro` with 20 demonstrations", "hiro", range(5), shown, (), demonstrate
    )
    yield preset(task, "hiro", 5, settings)


def memory(root: Path) -> Iterator[Experiment]:
    for task, name, agent, settings, steps in (
        ("CartPole without velocities", "cartpole", "PPOAgent", (475, 10_000), 100_000),
        ("T-maze with a cue", "cue_maze", "level_0/DQNAgent", (0.9, 5_000), 60_000),
        ("POPGym `RepeatPreviousEasy`", "popgym", "DQNAgent", (0.9, 10_000), 300_000),
        ("Pendulum without velocity", "pendulum", "SACAgent", (-250, 2_500), 50_000),
    ):
        config, (threshold, period) = str(CONTENDERS / f"memory_{name}.gin"), settings
        metric = "success_rate" if name == "cue_maze" else "return_mean"
        own = until(threshold, metric=metric) | every(period) | {"train.max_steps": steps}
        yield Experiment(task, "With memory", config, range(5), own)
        yield Experiment(task, "Without", config, range(5), own | {f"{agent}.recurrence": None})


def deep_sea(root: Path) -> Iterator[Experiment]:
    for size in range(10, 51, 10):
        episodes = 3 * size**2 + 700  # fewer than bsuite allows, which only counts against a run
        settings = every(200 * size) | {
            KWARGS: {"size": size},
            "ScheduleParameters.improve_steps": size * episodes,
            "VisualizationParameters.log_every_steps": 20 * size,
        }
        yield preset(
            f"Size {size}, {episodes:,} episodes", "bootstrapped_dqn_deep_sea", 3, settings
        )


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
