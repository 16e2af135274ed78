"""Moves a slow simulator's copies to other processes, where that is sure to change no result."""

from contextlib import ExitStack, closing, suppress
from typing import Any

import psutil
from gymnasium.utils.env_checker import data_equivalence

from tf_hrl.core import process
from tf_hrl.envs.host.inspection import layers_of
from tf_hrl.envs.host.processes import ProcessGroup
from tf_hrl.envs.host.sharing import is_plain, shares_nothing
from tf_hrl.envs.host.simulators import WrapperGroup
from tf_hrl.envs.host.trials import Trial
from tf_hrl.envs.making import Recipe

_LEAST_SECONDS = 1e-3  # for a step of all copies; a round trip to a process takes a tenth of that
_KEPT = 2  # These copies have been tried, and may remember that. The others are as new.
_MOST_PER_CORE = 4  # for simulators that mostly wait
_SHARE_OF_MEMORY = 0.25
_STEPS = 8


def spread(group: WrapperGroup, recipe: Recipe, timeout: float) -> ProcessGroup | None:
    """Gives what takes the place of `group`, or None if it is to stay as it is."""
    count, first = _useful_processes(group), group.members[0]
    is_data = isinstance(recipe.env, str) and all(map(is_plain, recipe.kwargs.values()))
    if count < 1 or not is_data or first.internal_env.unwrapped.render_mode is not None:
        return None
    found = None
    with suppress(Exception), ExitStack() as unless_taken:  # Whatever fails, one process will do.
        if shares_nothing(first):
            others = ProcessGroup(recipe, group.rows, count, timeout, first_row=_KEPT)
            unless_taken.callback(others.close)
            others.on_all(WrapperGroup.read_as, group.reading)
            here, there = _play_spare(group, recipe), others.on_first(_play_spare, recipe)
            if data_equivalence(here, there, exact=True):
                found = others
                unless_taken.pop_all()
    if found:
        group.keep_only(_KEPT)
        found.join(group)
    return found


def _useful_processes(group: WrapperGroup) -> int:
    """Goes by the steps that the trials have timed."""
    cores, walls = process.usable_cores(), [wall for wall, _ in group.timings]
    if cores == 1 or group.steps_together or min(walls, default=0) * group.rows < _LEAST_SECONDS:
        return 0
    busy = min(max(sum(cpu for _, cpu in group.timings) / sum(walls), 1 / _MOST_PER_CORE), 1)
    # Each may import as much as this one has.
    room = _SHARE_OF_MEMORY * psutil.virtual_memory().available / psutil.Process().memory_info().rss
    return min(round(cores / busy), group.rows - _KEPT, int(room))


def _play_spare(like: WrapperGroup, recipe: Recipe) -> list[Any]:
    """Gives a few steps of a further copy, and then the numbers that its layers hold."""
    with closing(WrapperGroup([recipe.make()])) as spare:
        spare.read_as(like.reading)
        with Trial(spare) as trial:
            seen: list[Any] = [trial.reset()]
            while len(seen) <= _STEPS and not trial.is_over:
                seen.append(trial.step())
        for layer in layers_of(trial.member):
            for owner in (layer, *type(layer).__mro__):
                values = vars(owner).items()
                seen.append({name: x for name, x in values if isinstance(x, int | float)})
        return seen
