"""Trains agents with and without memory on four tasks that hide part of their state.

    python -m benchmarks.recurrence [TASK...] [--seeds 0-4]

It goes seed by seed and keeps each result, so it can be stopped and started again. It then writes
the table of docs/networks.md.
"""

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import import_tensorflow, quiet_tensorflow, use_threads
from tf_hrl.report.tables import markdown_table
from tf_hrl.runs.files import write_text
from tf_hrl.sweep.trials import parse_seeds

REPOSITORY = Path(__file__).resolve().parents[1]
BEGIN, END = "<!-- recurrence:begin -->", "<!-- recurrence:end -->"
SEEDS, EPISODES = range(5), 50
VARIANTS = ("with", "without")


class Task(NamedTuple):
    """A preset with further bindings, and the mark that it should meet within `steps`."""

    title: str
    preset: str
    recurrent: str  # the agent that has the memory
    metric: str
    mark: float
    steps: int
    period: int
    bindings: str


TASKS = {
    "cartpole": Task(
        "CartPole without velocities, `recurrent_ppo`",
        *("recurrent_ppo", "PPOAgent", "return_mean", 475, 100_000, 10_000),
        """
        AgentParameters.input_filter = [@ObservationSelection(), @ObservationNormalization()]
        ObservationSelection.keep = [0, 2]
        """,
    ),
    "maze": Task(
        "T-maze with a cue on the first step, a DQN manager over a plain DQN worker",
        *("dqn", "level_0/DQNAgent", "success_rate", 0.9, 60_000, 5_000),
        """
        import benchmarks.cue_maze
        train.graph_manager = @HRLGraphManager()
        HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
        EnvironmentParameters.env = @CueMaze
        EnvironmentParameters.num_envs = 16
        level_1/AgentParameters.in_action_space = @GoalList()
        HRLGraphManager.consecutive_steps_to_run_each_level = [1, 3]
        GoalList.indices = [0, 1]
        GoalList.goals = [(0, 6), (2, 6), (4, 6)]
        AgentParameters.updates_per_step = 0.125
        level_0/DQNAgent.recurrence = @Recurrence()
        level_0/DQNAgent.batch_size = 128
        Recurrence.size = 32
        Recurrence.sequence_length = 8
        Recurrence.burn_in = 0
        DQNAgent.hidden_sizes = [64]
        DQNAgent.discount = 0.9
        DQNAgent.learning_rate = 2e-3
        DQNAgent.target_update_period = 50
        DQNAgent.epsilon_schedule = @PolynomialDecay()
        PolynomialDecay.initial_learning_rate = 1.0
        PolynomialDecay.end_learning_rate = 0.1
        PolynomialDecay.decay_steps = 25000
        """,
    ),
    "popgym": Task(
        "POPGym `RepeatPreviousEasy`, `recurrent_dqn`",
        *("recurrent_dqn", "DQNAgent", "return_mean", 0.9, 300_000, 10_000),
        "EnvironmentParameters.env = 'popgym:popgym-RepeatPreviousEasy-v0'",
    ),
    "pendulum": Task(
        "Pendulum without velocity, SAC",
        *("sac_pendulum", "SACAgent", "return_mean", -250, 50_000, 2_500),
        """
        AgentParameters.input_filter = [@ObservationSelection(), @RewardRescale()]
        AgentParameters.updates_per_step = 0.25
        AgentParameters.n_step = 5
        ObservationSelection.keep = [0, 1]
        SACAgent.recurrence = @Recurrence()
        RewardRescale.factor = 0.1
        SACAgent.layer_norm = True
        SACAgent.discount = 0.97
        SACAgent.initial_temperature = 0.03
        SACAgent.actor_learning_rate = 3e-3
        SACAgent.critic_learning_rate = 3e-3
        SACAgent.tau = 0.02
        Recurrence.size = 32
        Recurrence.sequence_length = 8
        Recurrence.burn_in = 4
        """,
    ),
}


def train(task: Task, seed: int, variant: str, extra: list[str]) -> dict[str, Any]:
    """The first evaluation that meets the mark, or else the last one."""
    from tf_hrl.config.building import Builder
    from tf_hrl.config.reading import read_config
    from tf_hrl.config.resolving import plan_config
    from tf_hrl.graph import EnvironmentEpisodes

    lines = [line.strip() for line in task.bindings.splitlines() if line.strip()]
    lines += [f"train.seed = {seed}", "ScheduleParameters.evaluation_steps = 0", *extra]
    if variant == "without":
        lines = [line for line in lines if not line.startswith("Recurrence.")]
        lines.append(f"{task.recurrent}.recurrence = None")
    plan = plan_config(read_config([task.preset], ["\n".join(lines)]))
    settings, curve = Builder(plan).build(plan.root), []
    with closing(settings.graph_manager.create_graph(settings.task("cpu"))) as graph:
        for steps in range(task.period, task.steps + 1, task.period):
            graph.improve(max_steps=steps)
            curve.append(graph.evaluate(EnvironmentEpisodes(EPISODES))[task.metric])
            print(f"  {steps:,} steps: {curve[-1]:.3g}", flush=True)
            if curve[-1] >= task.mark:
                break
    return {"steps": steps, "met": curve[-1] >= task.mark, "curve": curve}


def cell(result: dict[str, Any] | None) -> str:
    if result is None:
        return "not run"
    if result["met"]:
        return f"{result['steps'] / 1000:g}k"
    best = max(result["curve"])
    return f"no ({best:,.{0 if abs(best) >= 10 else 2}f})"


def table(results: dict[str, Any]) -> str:
    rows = [["Task", "Mark", "Memory", "Met", *(f"Seed {seed}" for seed in SEEDS)]]
    for name, task in TASKS.items():
        about = [task.title, f"{task.mark:g} within {task.steps // 1000}k"]
        for variant in VARIANTS:
            runs = [results.get(f"{name} {variant} {seed}") for seed in SEEDS]
            met = [run["met"] for run in runs if run]
            rows.append([*about, variant, f"{sum(met)} of {len(met)}", *map(cell, runs)])
            about = ["", ""]
    return markdown_table(rows)


def run(args: argparse.Namespace) -> None:
    if unknown := [name for name in args.tasks if name not in TASKS]:
        raise UsageError(f"{unknown[0]} is no task. They are {', '.join(TASKS)}.")
    if END not in args.page.read_text("utf-8").partition(BEGIN)[2]:
        raise UsageError(f"{args.page} needs the lines {BEGIN} and {END} around its table.")
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    for seed in [] if args.table_only else parse_seeds(args.seeds):
        for name in args.tasks or TASKS:
            for variant in args.variants:
                if (key := " ".join([name, variant, str(seed), *args.gin_param])) not in results:
                    results[key] = train(TASKS[name], seed, variant, args.gin_param)
                    write_text(args.results, json.dumps(results, indent=1))
                print(f"{key}:", *(f"{x:.3g}" for x in results[key]["curve"]), flush=True)
    before, _, rest = args.page.read_text("utf-8").partition(BEGIN)
    write_text(args.page, f"{before}{BEGIN}\n{table(results)}\n{END}{rest.partition(END)[2]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("tasks", nargs="*", help=f"run only these of {', '.join(TASKS)}")
    add("--seeds", nargs="+", default=["0-4"], help="the table shows 0 to 4; tune from 100 up")
    add("--variants", nargs="+", choices=VARIANTS, default=VARIANTS, help="with or without memory")
    add("--gin_param", action="append", default=[], help="a binding to try; not for the table")
    add("--table_only", action="store_true", help="run nothing, and write the table")
    add("--results", type=Path, default=REPOSITORY / "runs" / "benchmarks" / "recurrence.json")
    add("--page", type=Path, default=REPOSITORY / "docs" / "networks.md")
    args = parser.parse_args()
    quiet_tensorflow()
    import_tensorflow()
    use_threads(1)
    try:
        run(args)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
