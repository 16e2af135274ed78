"""Why the managers chose what they did: a row for each decision of an evaluation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.actions import MixedActions
from tf_hrl.core.tensors import Nest, as_count, flatten_rows
from tf_hrl.envs.batch import EnvStep
from tf_hrl.envs.masks import choice_counts
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import Decision, Outcome, Stack

# Why a turn ended. Where several hold, the first counts.
ENDINGS = ("terminated", "until", "goal", "truncated", "limit", "condition")


def decisions_of(stack: Stack, decisions: list[Decision]) -> Nest:
    """What a trace keeps of each manager's choice, or of a flat agent's."""
    kept = []
    for level, (situation, choice) in zip(_deciding(stack), decisions, strict=False):
        own = {"is_due": situation.due, "output": flatten_rows(choice.output)}
        if level.agent is not None and _names(level):
            features = level.features(choice.view, situation.target, situation.achieved)
            state = level.agent_state(situation.carry, situation.restart)
            values = level.agent.choice_values(level.agent.with_state(features, state))
            if values is not None and values.shape[1] == len(_names(level)):
                allowed = level.mask(situation.observation) if level.mask_name else True
                own["values"] = tf.where(allowed, level.input.task_value(values), math.nan)
        kept.append(own)
    return kept


def endings_of(stack: Stack, outcomes: list[Outcome], step: EnvStep, over: tf.Tensor) -> Nest:
    """For each of those levels, the index in `ENDINGS` of why its action would have ended."""
    kept = []
    for level, turn in zip(_deciding(stack), outcomes[1:] or outcomes, strict=True):
        at_goal = turn.reached & (level.below or level).in_action_space.stop_at_goal
        is_last = turn.out_of_actions | (level.below is None)
        flags = [step.terminated, turn.is_done, at_goal, over, is_last, tf.ones_like(over)]
        reasons = as_count(tf.stack(flags, axis=1)) * np.arange(len(ENDINGS), 0, -1)
        kept.append(tf.argmax(reasons, axis=1))
    return kept


def trace_rows(stack: Stack, steps: Mapping[str, Any], episode: np.ndarray) -> list[dict[str, Any]]:
    """Returns the decisions in the recorded `steps`, in order. `episode` is each step's."""
    rows = [
        row
        for each in zip(_deciding(stack), steps["decisions"], steps["endings"], strict=True)
        for row in _rows_of(*each, episode)
    ]
    return sorted(rows, key=lambda row: (row["episode"], row["step"]))


def _rows_of(
    level: LevelManager, kept: Mapping[str, np.ndarray], endings: np.ndarray, episode: np.ndarray
) -> Iterator[dict[str, Any]]:
    starts, names, space = np.flatnonzero(kept["is_due"]), _names(level), level.output_space
    for start, end in zip(starts, [*starts[1:], len(episode)], strict=True):
        output, choice, values = kept["output"][start], None, None
        if names:
            index, output = int(output[0] - np.ravel(getattr(space, "start", 0))[0]), output[1:]
            choice = names[index]
            if isinstance(space, MixedActions) and space.used is not None:
                output = output[space.used[index]]
        if "values" in kept:
            each = zip(names, kept["values"][start].tolist(), strict=True)
            values = {name: None if math.isnan(value) else value for name, value in each}
        yield {
            "episode": int(episode[start]),
            "step": int(start - np.searchsorted(episode, episode[start])),
            "level": level.name,
            "choice": choice,
            "arguments": output.tolist(),
            "values": values,
            "length": int(end - start),
            "ended": ENDINGS[endings[end - 1]],
        }


def _deciding(stack: Stack) -> list[LevelManager]:
    return stack.levels[:-1] or stack.levels


def _names(level: LevelManager) -> list[str]:
    """Those of the level's choices, if its action has just one."""
    if level.below is not None:
        return level.below.in_action_space.names()
    counts, first = choice_counts(level.output_space), getattr(level.output_space, "start", 0)
    return [str(x + np.ravel(first)[0]) for x in range(counts[0])] if len(counts) == 1 else []
