"""The whole state of training as named arrays."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.variables import load_variables, named_variables
from tf_hrl.envs.host.episodes import MAX_RECORDED_STEPS
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.memory.ring import Ring
from tf_hrl.training.collector import Collector

Arrays = dict[str, np.ndarray]


def weight_variables(stack: Stack) -> dict[str, tf.Variable]:
    """The variables of every level's agent and filters."""
    return {
        f"{level.name}/{name}": variable
        for level in stack.levels
        for name, variable in level.variables().items()
    }


def take_snapshot(collector: Collector) -> Arrays:
    """Everything that decides how training goes on. Unused replay is left out."""
    rings = _rings(collector)
    state = {
        name: rings[id(variable)].used_items() if id(variable) in rings else variable.numpy()
        for name, variable in _variables(collector).items()
    }
    for prefix, tally in _tallies(collector).items():
        state |= {prefix + name: total for name, total in tally.totals().items()}
    return state | {f"record/{name}": x for name, x in collector.env.get_record().items()}


def restore_snapshot(
    collector: Collector, state: Mapping[str, np.ndarray], started: bool
) -> list[str]:
    """The inverse of `take_snapshot`. Returns what the user should be told."""
    rings, variables, values = _rings(collector), _variables(collector), dict(state)
    for name, variable in variables.items():
        if id(variable) in rings and name in values:
            unused = max(variable.shape[0] - len(values[name]), 0)
            values[name] = np.pad(values[name], [(0, unused), (0, 0)])
    load_variables(variables, values)
    for prefix, tally in _tallies(collector).items():
        tally.reset(with_prefix(state, prefix))
    restarted = collector.env.replay(with_prefix(state, "record/")) if started else None
    if restarted is None:
        return []
    collector.restart(*restarted)
    return [
        f"Restarted the episodes of {restarted[0].sum()} of {collector.env.rows} environments, so "
        "the run is no longer bit-identical to one that never stopped. Replaying their actions led "
        f"elsewhere, or they were over {MAX_RECORDED_STEPS:,} steps long."
    ]


def with_prefix(state: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """The entries whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _variables(collector: Collector) -> dict[str, tf.Variable]:
    return weight_variables(collector.stack) | named_variables({"training": collector})


def _rings(collector: Collector) -> dict[int, Ring]:
    return {id(ring.items): ring for t in collector.trainers.values() for ring in t.memory.rings()}


def _tallies(collector: Collector) -> dict[str, RunningMeans]:
    tallies = {"tally/recent/": collector.tally, "tally/lifetime/": collector.lifetime_tally}
    return tallies | {f"tally/{name}/": t.tally for name, t in collector.trainers.items()}
