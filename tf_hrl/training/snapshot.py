"""The whole state of training as named arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays, column_order, columns_of
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.variables import (
    load_variables,
    matched_values,
    named_variables,
    packed,
    read_variables,
)
from tf_hrl.envs.host.episodes import MAX_RECORDED_STEPS
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.hierarchy.weights import make_lazy_variables
from tf_hrl.memory.stores import Ring
from tf_hrl.training.collector import Collector

Arrays = dict[str, np.ndarray]

_NOT_VARIABLES = ("place/", "record/", "tally/", "worker_")


def weight_variables(stack: Stack) -> dict[str, tf.Variable]:
    """The variables of every level's parts."""
    return {
        f"{level.name}/{name}": variable
        for level in stack.levels
        for name, variable in level.variables().items()
    }


def restore_weights(stack: Stack, weights: Mapping[str, np.ndarray]) -> None:
    """Loads `weight_variables`, also from a whole snapshot."""
    saved = _without(("training/", *_NOT_VARIABLES), weights)
    _make_lazy_variables(stack, saved)
    load_variables(weight_variables(stack), saved)


@contextmanager
def holding_weights(stack: Stack, weights: Mapping[str, np.ndarray] | None) -> Iterator[None]:
    """Gives this process's levels earlier weights of theirs for a while. None changes nothing."""
    if weights is None:
        yield
        return
    variables = weight_variables(stack)
    own, earlier = read_variables(variables), SavedArrays.of(weights).upgraded(variables)
    try:
        # An optimiser that makes its variables at the first update may have gained some since.
        load_variables(variables, SavedArrays(own | earlier, own.columns | earlier.columns))
        yield
    finally:
        load_variables(variables, own)


def state_variables(collector: Collector, state: Mapping[str, Any]) -> dict[str, tf.Variable]:
    """The variables into which `state` is restored."""
    _make_lazy_variables(collector.stack, state)
    return _variables(collector)


def take_snapshot(collector: Collector) -> Arrays:
    """Everything that decides how training goes on. Unused replay is left out."""
    rings, variables = _rings(collector), _variables(collector)
    values = {
        name: rings[id(variable)].used_items() if id(variable) in rings else variable.numpy()
        for name, variable in variables.items()
    }
    state = SavedArrays(values, packed(variables)).to_flat()
    for prefix, tally in _tallies(collector).items():
        state |= {prefix + name: total for name, total in tally.totals().items()}
    return state | {f"record/{name}": x for name, x in collector.env.get_record().items()}


def restore_snapshot(
    collector: Collector, state: Mapping[str, np.ndarray], started: bool
) -> list[str]:
    """The inverse of `take_snapshot`. Returns what the user should be told."""
    _restore_variables(collector, _without(_NOT_VARIABLES, state))
    for prefix, tally in _tallies(collector).items():
        tally.reset(with_prefix(state, prefix))
    return replay_episodes(collector, with_prefix(state, "record/")) if started else []


def replay_episodes(collector: Collector, record: Mapping[str, np.ndarray]) -> list[str]:
    """Puts the simulators where `record` says. Returns what the user should be told."""
    restarted = collector.env.replay(record) if collector.steps_environment else None
    if restarted is None:
        return []
    collector.restart(*restarted)
    return [
        f"Restarted the episodes of {restarted[0].sum()} of {collector.env.rows} environments, so "
        "the run is no longer bit-identical to one that never stopped. They are part of a vector "
        f"environment, or replaying their actions led elsewhere, or they were over "
        f"{MAX_RECORDED_STEPS:,} steps long."
    ]


def with_prefix(state: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """The entries whose names begin with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _restore_variables(collector: Collector, saved: SavedArrays) -> None:
    """Checks everything, and only then changes anything. Rings are written in place."""
    variables, by_id = state_variables(collector, saved), _rings(collector)
    rings = {
        name: by_id[id(x)] for name, x in variables.items() if id(x) in by_id and name in saved
    }
    others = {name: x for name, x in variables.items() if name not in rings}
    values = matched_values(others, saved.renamed({x: x for x in saved if x not in rings}))
    orders = {}
    for name, ring in rings.items():
        orders[name] = column_order(name, saved.columns.get(name), columns_of(ring.items))
        (slots, width), shape = ring.items.shape, np.shape(saved[name])
        if shape[1:] != (width,) or shape[0] > slots:
            raise UsageError(
                f"The saved {name!r} has shape {shape}, which does not fit into {(slots, width)}."
            )
    for name, ring in rings.items():
        ring.restore(saved[name], orders[name])
    for name, value in values.items():
        variables[name].assign(value, read_value=False)


def _make_lazy_variables(stack: Stack, saved: Mapping[str, Any]) -> None:
    names = SavedArrays.of(saved)
    for level in stack.levels:
        make_lazy_variables(level, with_prefix(names, f"{level.name}/"))


def _without(prefixes: tuple[str, ...], values: Mapping[str, Any]) -> SavedArrays:
    saved = SavedArrays.of(values)
    return saved.renamed({name: name for name in saved if not name.startswith(prefixes)})


def _variables(collector: Collector) -> dict[str, tf.Variable]:
    return weight_variables(collector.stack) | named_variables({"training": collector})


def _rings(collector: Collector) -> dict[int, Ring]:
    owners: list[Any] = [*collector.trainers.values(), *collector.learners.values()]
    return {id(ring.items): ring for x in owners if x.memory for ring in x.memory.rings()}


def _tallies(collector: Collector) -> dict[str, RunningMeans]:
    tallies = {"tally/recent/": collector.tally, "tally/lifetime/": collector.lifetime_tally}
    tallies |= {f"tally/learners/{name}/": x.tally for name, x in collector.learners.items()}
    return tallies | {f"tally/{name}/": t.tally for name, t in collector.trainers.items()}
