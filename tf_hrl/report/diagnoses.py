"""The usual failures of a hierarchy, found in a run's metrics and put in words."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_hrl.report.records import Run
from tf_hrl.report.tables import number

FEWEST_LINES = 4
_RARELY = 0.02
_NEARER = 0.85  # of the distance at the start
_STUCK = 0.8
_Q_GAP = 2.0  # times the size of the real return
_SMALL_RETURN = 0.5
_Q_GROWTH = 5.0
_HUGE_Q = 1000.0
_LEAST_SPREAD = 0.1  # in turns
_ONE_WAY = 0.9
_INDISTINCT = 0.05
_FURTHER = 1.5  # than random actions get


class Finding(NamedTuple):
    """What is wrong, the figures that show it, and what to try."""

    title: str
    evidence: str
    advice: str


def diagnose(run: Run) -> list[Finding]:
    findings = [*_mark_missed(run), *_no_signal(run), *_collapse(run)]
    for level, below in itertools.zip_longest(run.levels, run.levels[1:]):
        findings += [*_idle(run, level), *_unreached(run, level), *_diverging(run, level)]
        findings += [*_bad_encoder(run, level), *_idle_skills(run, level), *_still(run, level)]
        if below:
            findings += _stuck_at_bounds(run, level, below)
    return findings


def is_long_enough(run: Run) -> bool:
    """Whether there are enough lines to tell a trend."""
    return sum(line["phase"] == "train" for line in run.lines) >= FEWEST_LINES


def _values(run: Run, phase: str, figure: str) -> np.ndarray:
    """A figure's values, or none if they are too few to go by."""
    values = run.series(phase, figure).values
    return values if len(values) >= FEWEST_LINES else values[:0]


def _late(values: np.ndarray) -> float:
    """The median of the last quarter."""
    return float(np.median(values[-(len(values) // 4) :]))


def _mark_missed(run: Run) -> Iterator[Finding]:
    mark = run.mark
    values = run.series("eval", mark.metric).values
    if mark.threshold is None or not values.size or not run.record.get("finished"):
        return
    if values.max() < mark.threshold and not np.isclose(values.max(), mark.threshold, 1e-6, 0):
        yield Finding(
            "No evaluation met the pass threshold",
            f"The threshold is {mark}, and the best evaluation gave {number(values.max())}.",
            "If the curve is still rising, extend the run with a larger --max_steps.",
        )


def _no_signal(run: Run) -> Iterator[Finding]:
    returns = run.series("train", "return_mean").values
    # One line of zeros says it already. Another value may be a mean of differing returns.
    if returns.size and np.ptp(returns) == 0 and (returns.size >= FEWEST_LINES or not returns[0]):
        yield Finding(
            "No reward has been found yet",
            f"The mean training return is {number(returns[0])} from start to end.",
            "Exploration has not found a different reward. Try the preset explore or the learner "
            "Novelty, Subtasks, goals that reach further, or hindsight relabelling.",
        )


def _collapse(run: Run) -> Iterator[Finding]:
    steps, values = run.series("eval", "success_rate")
    # The last value too, since a policy that has only just learnt is also low in the last quarter.
    if len(values) >= 2 * FEWEST_LINES and values.max() - max(_late(values), values[-1]) >= 0.5:
        yield Finding(
            "The policy lost what it had learnt",
            f"Success was {values.max():.0%} at step {steps[values.argmax()]:,.0f}, and is "
            f"{_late(values):.0%} in the last quarter of the run.",
            "Try a lower learning rate or a larger memory. By default the best evaluation is "
            "exported, not the last.",
        )


def _idle(run: Run, level: str) -> Iterator[Finding]:
    steps, updates = run.series("train", f"{level}/updates")
    if len(updates) >= FEWEST_LINES and not updates.any():
        yield Finding(
            f"{level} has not been updated",
            f"It made no update in {steps[-1]:,.0f} steps.",
            "Check that the run goes on past its heatup, that updates_per_step is above 0, and "
            "that the level has acted often enough to fill a batch.",
        )


def _unreached(run: Run, level: str) -> Iterator[Finding]:
    rates = _values(run, "train", f"{level}/reach_rate")
    distances = _values(run, "train", f"{level}/goal_distance")
    if not (rates.size and distances.size):
        return
    # A worker that follows distant goals as directions, as HIRO's often does, is doing its job.
    if _late(rates) < _RARELY and _late(distances) > _NEARER * distances[: len(rates) // 4].max():
        yield Finding(
            f"{level} does not reach its goals",
            f"In the last quarter of training it reaches {_late(rates):.1%} of them, and ends "
            f"{number(_late(distances))} away, against {number(distances[0])} at the start.",
            "Its goals may be too far for the steps that it is given: narrow GoalSpace.low and "
            "high, or raise consecutive_steps_to_run_each_level. Check that GoalSpace.indices are "
            "values that its actions can change, and that GoalSpace.threshold is not too tight.",
        )


def _still(run: Run, level: str) -> Iterator[Finding]:
    moved = _values(run, "train", f"{level}/moved_rate")
    if moved.size and _late(moved) < _RARELY:
        yield Finding(
            "The object hardly ever moves",
            f"In the last quarter of training it moves on {_late(moved):.1%} of the steps.",
            "Take the preset relay or planner_relay, and check that Relay.effector in config.gin "
            "names what can touch it. Lower Relay.near, raise Relay.share, or give demonstrations "
            "with --dataset.",
        )


def _bad_encoder(run: Run, level: str) -> Iterator[Finding]:
    spread, one_way = (_values(run, "train", f"{level}/encoder_{x}") for x in ("spread", "one_way"))
    if spread.size and _late(spread) < _LEAST_SPREAD:
        yield Finding(
            f"{level}'s encoder has collapsed",
            f"In the last quarter of training, states lie {number(_late(spread))} turns from their "
            "mean in its embedding, so all goals are alike.",
            "Nothing that it reads changes slowly, or exploration has not moved that. Check "
            "LearnedGoalSpace.key and input_filter, lengthen the heatup, or shorten the turns.",
        )
    elif one_way.size and _late(one_way) > _ONE_WAY:
        yield Finding(
            f"{level}'s encoder has latched on to a clock",
            f"In the last quarter of training, {_late(one_way):.0%} of the movement along its main "
            "direction is the same on every step, whatever the agent does.",
            "Hide the time, and anything else that runs one way, with an ObservationSelection in "
            "LearnedGoalSpace.input_filter.",
        )


def _idle_skills(run: Run, level: str) -> Iterator[Finding]:
    learned, evidence = run.paths.get("learned", {}), None
    distinctness = _values(run, "train", f"{level}/skills_distinctness")
    if learned.get("level") == level and "skills" in learned:
        own, chance = (
            float(np.median([math.dist(path[0], path[-1]) for path in learned[key]]))
            for key in ("skills", "random")
        )
        if own <= _FURTHER * chance:
            evidence = (
                f"They end {number(own)} from the start, and random actions {number(chance)}."
            )
    elif distinctness.size and _late(distinctness) < _INDISTINCT:
        evidence = f"Their steps are all alike: the distinctness is {number(_late(distinctness))}."
    if evidence:
        yield Finding(
            f"{level}'s skills stay put",
            evidence,
            "Train for longer. DIAYN is content with skills that differ only in pose, so use "
            "METRA, or show LearnedSkills only the position, through its key or input_filter.",
        )


def _stuck_at_bounds(run: Run, level: str, below: str) -> Iterator[Finding]:
    # Evaluation has no noise to move a value off its bound.
    shares = [_values(run, phase, f"{level}/at_bounds") for phase in ("eval", "train")]
    share = next((_late(values) for values in shares if values.size), 0)
    if share > _STUCK:
        yield Finding(
            f"{level}'s goals are stuck at their bounds",
            f"In the last quarter of the run, {share:.0%} of the values that it gives {below} lie "
            "at the edge of their range, so they say little more than a direction.",
            "Its actor may have saturated: lower its learning rate or scale its rewards down with "
            f"RewardRescale. If {below} does reach these goals, widen GoalSpace.low and high.",
        )


def _diverging(run: Run, level: str) -> Iterator[Finding]:
    evidence = _q_explodes(run, level) or _q_leaves_the_return(run, level)
    if evidence:
        yield Finding(
            f"{level}'s Q is diverging",
            evidence,
            "Lower its discount or its critic's learning rate, make fewer updates per step, or "
            "scale its rewards down with RewardRescale.",
        )


def _q_explodes(run: Run, level: str) -> str | None:
    q = _values(run, "train", f"{level}/q")
    if q.size and abs(q[-1]) > max(_HUGE_Q, _Q_GROWTH * np.abs(q[: len(q) // 2 + 1]).max()):
        return f"It grew from {number(q[len(q) // 2])} halfway through the run to {number(q[-1])}."
    return None


def _q_leaves_the_return(run: Run, level: str) -> str | None:
    q, real = (_values(run, "eval", f"{level}/{name}") for name in ("q", "discounted_return"))
    if not q.size or q.size != real.size:
        return None
    gaps, size = np.abs(q - real), max(abs(_late(real)), np.ptp(real), _SMALL_RETURN)
    if _late(gaps) > max(_Q_GAP * size, gaps[: len(gaps) // 2].max()):
        return (
            f"In the last quarter of the run its critic expects {number(_late(q))} where the real "
            f"return is {number(_late(real))}, and the gap has been growing."
        )
    return None
