"""Which figures a report has, and the words that explain each."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tf_hrl.report import charts
from tf_hrl.report.charts import Curve, Panel, both_phases
from tf_hrl.report.maps import draw_graph, draw_paths, draw_skills
from tf_hrl.report.records import Group, Paths, Run

_ACTIVITIES = {
    "train": "training",
    "compile": "compiling",
    "evaluate": "evaluating",
    "heatup": "heatup",
    "build": "building",
    "checkpoint": "checkpoints",
    "export": "export",
}
_MOST_GOAL_LISTS = 3
_GOAL_COLUMNS = {
    "export_share": (
        "Use by the export",
        ".0%",
        "The share of its steps that the exported policy spends under each, in a few episodes.",
    ),
    "training_share": (
        "Use in training",
        ".0%",
        "The share of turns that had each. This and what follows are from the replay in the last "
        "checkpoint, so they cover the latest steps of training, with its exploration.",
    ),
    "reach_rate": ("Reach rate", ".0%", "The share of those turns that ended at the goal."),
    "turn_length": ("Turn length", ".1f", "The level's actions in such a turn, on average."),
}


class Section(NamedTuple):
    """A figure, which is also written as `name`.png. `legend` explains its terms."""

    name: str
    title: str
    summary: str
    png: bytes
    legend: Sequence[tuple[str, str]] = ()


def played_sections(maps: Sequence[tuple[str, Paths]]) -> list[Section]:
    """The figures of what each named run's export did when it was played."""
    return [*_maps(maps), *_learned(maps), *_goals(maps)]


def sections(groups: Sequence[Group], played: Sequence[Section]) -> Iterator[Section]:
    yield from _learning(groups)
    yield from played
    levels = dict.fromkeys(name for group in groups for run in group.runs for name in run.levels)
    for level in levels:
        yield from _level(groups, level)
    yield from _time(groups)


def _maps(maps: Sequence[tuple[str, Paths]]) -> Iterator[Section]:
    if played := [(name, paths) for name, paths in maps if "episodes" in paths]:
        summary = (
            "The exported policy in the evaluation environment, from above. A thin line joins each "
            "subgoal to the place where it was set. Where the task has no floor plan, the axes "
            "are the first two numbers of its goal."
        )
        png = charts.draw_maps(played, partial(draw_paths, with_results=len(played) == 1))
        yield Section("paths", "Paths and subgoals", summary, png)
    if planned := [(name, paths) for name, paths in maps if "graph" in paths]:
        summary = (
            "The exported planner's graph, in the first two numbers of its goals, and its plan at "
            "the start of an episode. An edge fails if the level below has missed it more often "
            "than travelled it."
        )
        yield Section(
            "graph", "The planner's graph", summary, charts.draw_maps(planned, draw_graph)
        )


def _learned(maps: Sequence[tuple[str, Paths]]) -> Iterator[Section]:
    learned = [(name, paths) for name, paths in maps if "learned" in paths]
    if learned:
        summary = (
            "States that the exported levels reach under random directives, each in the colour of "
            "its true position. In a good embedding the colours keep their order, though it may be "
            "turned, mirrored, or bent round walls."
        )
        yield Section(
            "embedding", "The learned embedding", summary, charts.draw_embeddings(learned)
        )
    if skills := [(name, paths) for name, paths in learned if "skills" in paths["learned"]]:
        summary = (
            "Each skill, held from the start of an episode for up to 100 steps. Continuous skills "
            "of two numbers are shown at eight even angles."
        )
        yield Section("skills", "Each skill's path", summary, charts.draw_maps(skills, draw_skills))


def _goals(maps: Sequence[tuple[str, Paths]]) -> Iterator[Section]:
    lists = [(run, name, x) for run, paths in maps for name, x in paths.get("goals", {}).items()]
    for index, (run, level, figures) in enumerate(lists[:_MOST_GOAL_LISTS]):
        shown = {key: column for key, column in _GOAL_COLUMNS.items() if key in figures}
        columns = [(title, figures[key], form) for key, (title, form, _) in shown.items()]
        yield Section(
            f"goals_{index + 1}" if index else "goals",
            f"Each directive of {level}" + f" in {run}" * (len(maps) > 1),
            "The goals or skills from which the level above chooses.",
            charts.draw_goals(figures["names"], columns),
            [(title, meaning) for title, _, meaning in shown.values()],
        )
        if timeline := figures.get("timeline"):
            yield Section(
                f"timeline_{index + 1}" if index else "timeline",
                f"One episode of {level}" + f" in {run}" * (len(maps) > 1),
                "What the exported manager had in force on each step. `evaluate --trace` says why.",
                charts.draw_timeline(figures["names"], timeline),
            )


def _learning(groups: Sequence[Group]) -> Iterator[Section]:
    panels = [
        both_phases("Return per episode", "return_mean"),
        both_phases("Success rate", "success_rate", is_share=True),
        both_phases("Episode length", "episode_length"),
        Panel("Bad episodes so far", [Curve("train", "bad_episode_share", "training")], True),
    ]
    summary = (
        "Evaluation plays without noise, and may pose a different task from training, such as the "
        "far target of a maze. Training includes exploration."
    )
    if any(len(group.runs) > 1 for group in groups):
        summary += (
            " Each seed is a faint line, and their median is the strong one, as far as all go."
        )
    if panels := [panel for panel in panels if charts.has_data(groups, panel)]:
        yield Section("learning", "Learning curves", summary, charts.draw_panels(groups, panels))


def _level(groups: Sequence[Group], level: str) -> Iterator[Section]:
    q_curves = [
        Curve("eval", f"{level}/discounted_return", "real return"),
        Curve("eval", f"{level}/q", "Q", dashed=True),
    ]
    meanings = [
        (
            both_phases("Goal distance", f"{level}/goal_distance"),
            "How far from its goal the level is when its turn ends, in the environment's units.",
        ),
        (
            both_phases("Reach rate", f"{level}/reach_rate", is_share=True),
            "The share of its turns that end at the goal. It can stay low in a healthy run whose "
            "manager uses distant goals as directions.",
        ),
        (
            Panel("Moved", [Curve("train", f"{level}/moved_rate", "training")], is_share=True),
            "The share of steps that move what its goal is about. For an object, it rises long "
            "before the success rate does.",
        ),
        (
            Panel("Q against the real return", q_curves),
            "What its critic expects in evaluation, and the discounted reward that followed, both "
            "in the level's own scaled rewards. They should stay close.",
        ),
        (
            Panel("Loss", [Curve("train", f"{level}/loss", "training")]),
            "What its updates minimise. A critic's loss need not fall, since its targets move, but "
            "it should not keep growing.",
        ),
        (
            Panel("Relabel rate", [Curve("train", f"{level}/relabel_rate", "training")], True),
            "The share of replayed transitions whose goal or action was replaced before learning.",
        ),
        (
            both_phases("Actions at their bounds", f"{level}/at_bounds", is_share=True),
            "The share of its action values at the edge of their range. A manager's actions are "
            "the goals that it sets.",
        ),
        (
            Panel(
                "Encoder's spread and drift",
                [
                    Curve("train", f"{level}/encoder_spread", "spread"),
                    Curve("train", f"{level}/encoder_drift", "drift", dashed=True),
                ],
            ),
            "In turns: how far replayed states lie from their mean in the learned goal space, and "
            "from where the encoder put them some 200 updates before. Drift should be far smaller.",
        ),
        (
            Panel("Coverage", [Curve("train", f"{level}/novelty_coverage", "training")]),
            "About how many distinct observations training has had so far. If it levels off before "
            "any reward is found, exploration has stalled. Noise makes every observation distinct.",
        ),
        (
            Panel("Distinctness", [Curve("train", f"{level}/skills_distinctness", "training")]),
            "How well a step shows which skill took it: 0 is chance, and 1 is always.",
        ),
    ]
    shown = [(panel, meaning) for panel, meaning in meanings if charts.has_data(groups, panel)]
    if shown:
        roles = {_role(run, level) for group in groups for run in group.runs if level in run.levels}
        role, summary = roles.pop() if len(roles) == 1 else ("", "Its place differs between runs.")
        png = charts.draw_panels(groups, [panel for panel, _ in shown])
        legend = [(panel.title, meaning) for panel, meaning in shown]
        yield Section(level, f"{level}: {role}" if role else level, summary, png, legend)


def _role(run: Run, level: str) -> tuple[str, str]:
    below = dict(itertools.pairwise(run.levels)).get(level)
    above = {lower: upper for upper, lower in itertools.pairwise(run.levels)}.get(level)
    if above and below:
        return "a middle level", f"It follows {above} by directing {below}."
    if below:
        return "the manager", f"It pursues the task by directing {below}."
    if above:
        return "the worker", f"It follows {above} by acting in the environment."
    return "the agent", "It is the only level, and acts in the environment."


def _time(groups: Sequence[Group]) -> Iterator[Section]:
    timed = []
    for group in groups:
        runs = [run for run in group.runs if "seconds" in run.record]
        is_whole = len(runs) == len(group.runs) and all(x.record.get("finished") for x in runs)
        timed += [group] if is_whole else [Group(run.name, [run]) for run in runs]
    if timed:
        times = []
        for group in timed:
            seeds = [_seconds(run) for run in group.runs]
            times.append({name: statistics.mean(x[name] for x in seeds) for name in seeds[0]})
        summary = "Wall time. Acting and learning are one compiled loop, and count as training."
        if any(len(group.runs) > 1 for group in timed):
            summary += " Seeds share a bar, their mean, if all have finished."
        yield Section("time", "Where the time went", summary, charts.draw_times(timed, times))


def _seconds(run: Run) -> dict[str, float]:
    spent = {label: run.record["seconds"].get(name, 0) for name, label in _ACTIVITIES.items()}
    return spent | {
        "start-up and the rest": max(run.record["wall_seconds"] - sum(spent.values()), 0)
    }
