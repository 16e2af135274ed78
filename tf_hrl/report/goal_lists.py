"""Figures for each entry of a level's list of goals or skills."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.report.replay import Replay


def goal_figures(
    goals: DirectiveSpace, directives: Sequence[np.ndarray], replay: Replay
) -> dict[str, Any]:
    """The goals' `names`, and a list for each figure, with None where a goal has no turns.

    `directives` are the export's, one for each step that it has played.
    """
    names = goals.names()
    count = len(names)
    targets = goals.target(tf.range(count, dtype=tf.int64), tf.zeros([count, goals.size]))
    played = np.bincount(_positions_in(goals.describe(targets), directives), minlength=count)
    figures = {"names": names, "export_share": (played / played.sum()).tolist()}
    if "target" not in replay.columns:
        return figures
    last, lengths = replay.turns()
    if not len(last):
        return figures
    pursued = replay.read("target")[last]
    chosen = _positions_in(targets, pursued)
    turns = np.bincount(chosen, minlength=count)

    def means(values: Any) -> list[float | None]:
        totals = np.bincount(chosen, np.asarray(values, float), count)
        return [float(total / n) if n else None for total, n in zip(totals, turns, strict=True)]

    figures |= {"training_share": (turns / turns.sum()).tolist(), "turn_length": means(lengths)}
    if goals.has_goal:
        ends = tf.constant(replay.read("next_achieved")[last])
        figures["reach_rate"] = means(goals.reached(ends, tf.constant(pursued)))
    return figures


def _positions_in(table: Any, values: Any) -> np.ndarray:
    """For each of `values`, the nearest row of `table`."""
    table = np.asarray(table, float).reshape(len(table), -1)
    values = np.asarray(values, float).reshape(len(values), -1)
    return np.argmin(np.square(table).sum(axis=1) - 2 * values @ table.T, axis=1)
