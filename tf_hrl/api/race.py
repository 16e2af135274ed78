"""A brief race among presets, where reading a task does not tell which suits it."""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tf_hrl.api.auto import Choice
from tf_hrl.api.run import Run
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback
from tf_hrl.runs.metrics import Line
from tf_hrl.training.evaluation import returns_differ

if TYPE_CHECKING:
    from tf_hrl.api.model import Model

_ROUNDS = 3
_LOST_SHARE = 0.2  # of the run's steps, which the losers may take together
_SHORTEST_ROUND, _LONGEST_ROUND = 2000, 15_000


def can_race(run: Run) -> bool:
    """Each entrant needs evaluations, environments of its own and a start from nothing."""
    graph, settings = run.graph, run.settings
    is_bound = graph.env_params.single_copy or settings.workers > 1 or settings.init_from
    return bool(graph.schedule_params.evaluation_steps.num_steps) and not is_bound


def rounds_within(steps: int, rivals: int) -> tuple[int, int]:
    """Returns the number of rounds, which is 0 in a short run, and an entrant's steps in each."""
    each = int(_LOST_SHARE * steps / rivals)
    length = min(max(each // _ROUNDS, _SHORTEST_ROUND), _LONGEST_ROUND)
    return min(each // length, _ROUNDS), length


class Race(Callback):
    """The choice's first preset is the favourite, and wins unless a rival ends ahead beyond luck.

    A quick start says little about the end, so only rivals can drop out early.

    Attributes:
        stop_wished: Set it to end the race as it stands.
    """

    def __init__(self, choice: Choice, open_rival: Callable[[str], "Model"]):
        self._choice, self._open_rival, self.stop_wished = choice, open_rival, False
        self._favourite, *self._rivals = choice.presets
        self._models: dict[str, Model] = {}
        self._lines: dict[Model, Line] = {}
        self._ahead: list[str] = []

    def play(self, favourite: "Model", steps: int) -> None:
        """Races within a run of that many steps."""
        self._origin = time.monotonic() - favourite.run.wall_seconds
        self._models[self._favourite] = favourite
        rounds, length = rounds_within(steps, len(self._rivals))
        for name in self._rivals if rounds else ():
            with contextlib.suppress(UsageError):  # It does not fit the task, or the memory.
                self._models[name] = self._open_rival(name)
        left = dict(self._models)
        if len(left) > 1:
            print(f"auto races {', '.join(left)}.", flush=True)
        while rounds and len(left) > 1:
            for name, model in left.items():
                model.train(length, callbacks=[self], progress_bar=False)
                if self.stop_wished:
                    return
                if model.graph.preset_validation_params.passes(self._lines[model]):
                    self._ahead = [name]
                    return
            self._ahead = [name for name, x in left.items() if self._beats(x, favourite)]
            left = {name: x for name, x in left.items() if not self._beats(favourite, x)}
            rounds -= 1

    def finish(self, end: int | None) -> "Model":
        """Closes the losers, and takes their steps off the winner's, which end at `end`."""
        name = max(self._ahead, key=lambda x: self._score(self._models[x]), default=self._favourite)
        winner, reason = self._models[name], self._choice.reason
        losers = [x for x in self._models.values() if x is not winner]
        if lost := sum(x.env_steps for x in losers):
            lines = ((key, self._lines.get(x)) for key, x in self._models.items())
            returns = ", ".join(f"{key} {x['return_mean']:.4g}" for key, x in lines if x)
            verdict = "It won the race" if self._ahead else "No other was clearly better"
            reason += f" {verdict} (returns: {returns}), and the others' {lost:,} steps count."
        for each in losers:
            each.close()
        winner.run.is_finished = False
        winner.run.take_choice(name, end, lost)
        winner.run.wall_seconds = time.monotonic() - self._origin
        Choice([name], reason).announce()
        return winner

    def on_evaluation(self, model: "Model", line: Line) -> None:
        self._lines[model] = line

    def on_progress(self, model: "Model") -> None:
        if self.stop_wished:
            model.stop()

    def _score(self, model: "Model") -> tuple[float, ...]:
        return model.graph.preset_validation_params.score(self._lines[model])

    def _beats(self, model: "Model", other: "Model") -> bool:
        is_higher = self._score(model) > self._score(other)
        return is_higher and returns_differ(self._lines[model], self._lines[other])
