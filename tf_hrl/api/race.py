"""A brief race among presets, where reading a task does not tell which suits it."""

import logging
import time
from collections.abc import Callable
from typing import Any

from tf_hrl.api.auto import Choice
from tf_hrl.api.callbacks import ModelCallbacks
from tf_hrl.api.run import Run
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback
from tf_hrl.runs.metrics import Line
from tf_hrl.training.evaluation import differ_beyond_luck

Model = Any  # Its module imports this one.

_LOG = logging.getLogger(__name__)
_ROUNDS = 3
_LOST_SHARE = 0.2  # of the run's steps, which the losers may take together
_SHORTEST_ROUND, _LONGEST_ROUND = 2000, 15_000


def rounds_within(steps: int, rivals: int) -> tuple[int, int]:
    """Returns the number of rounds, which is 0 in a short run, and an entrant's steps in each."""
    each = int(_LOST_SHARE * steps / rivals)
    length = min(max(each // _ROUNDS, _SHORTEST_ROUND), _LONGEST_ROUND)
    return min(each // length, _ROUNDS), length


def obstacle_in(run: Run) -> str | None:
    """Says why this run cannot race, if it cannot."""
    obstacles = {
        "nothing is evaluated": not run.graph.schedule_params.evaluation_steps.num_steps,
        "there is only one copy of the environment": run.graph.evaluates_in_training_copy,
        "several workers train": run.settings.workers > 1,
        "it starts from another run's weights": run.settings.init_from,
    }
    return next((text for text, applies in obstacles.items() if applies), None)


class Race(Callback):
    """The choice's first preset is the favourite, and wins unless a rival ends ahead beyond luck.

    A quick start says little about the end, so only rivals can drop out early.
    """

    def __init__(self, choice: Choice, favourite: Model, open_rival: Callable[[str], Model]):
        self._choice, self._open_rival, self._favourite = choice, open_rival, choice.presets[0]
        self._models = {self._favourite: favourite}
        self._left: list[str] = []
        self._ahead: list[str] = []
        self._lines: dict[str, list[Line]] = {}  # each entrant's evaluation after each round
        self._round, self._rounds, self._length = 1, 0, 0
        self._seconds = favourite.run.wall_seconds

    def play(self, end: int | None, hooks: ModelCallbacks) -> None:
        """Races within a run that ends at step `end`. If it is stopped, another call goes on."""
        self._hooks, self._origin = hooks, time.monotonic() - self._seconds
        try:
            if not self._left:
                self._line_up(end)
            while self._round <= self._rounds and len(self._left) > 1 and not hooks.stop_wished:
                if behind := [x for x in self._left if len(self._lines[x]) < self._round]:
                    self._take_turn(behind[0])
                else:
                    self._judge_round()
        finally:
            self._seconds = time.monotonic() - self._origin
            for model in self._models.values():
                model.run.max_steps, model.run.is_finished = end, False

    def finish(self, end: int | None, obstacle: str) -> Model:
        """Closes the losers. Returns the leader, with their steps taken off its way to `end`."""
        name = max(self._ahead, key=self._score, default=self._favourite)
        winner, reason = self._models.pop(name), self._choice.reason
        lost = sum(x.env_steps for x in self._models.values())
        if self._rounds:
            lines = {key: x[-1] for key, x in self._lines.items() if x}
            returns = ", ".join(f"{key} {x['return_mean']:.4g}" for key, x in lines.items())
            verdict = "It won the race" if self._ahead else "No other was clearly better"
            reason += (
                f" {verdict} (returns: {returns or 'none'}), and the others' {lost:,} steps count."
            )
        else:
            reason += f" It does not race {' and '.join(self._choice.presets[1:])}, as {obstacle}."
        for loser in self._models.values():
            loser.close()
        winner.run.record["preset"], winner.run.wall_seconds = name, self._seconds
        winner.run.plan_end(end, lost)
        Choice([name], reason).announce()
        return winner

    def close(self) -> None:
        """Closes the rivals of a race that is not finished."""
        for name in self._models.keys() - {self._favourite}:
            self._models[name].close()

    def on_progress(self, model: Model) -> None:
        self._hooks.on_progress(model.graph)

    def _line_up(self, end: int | None) -> None:
        def rounds() -> tuple[int, int]:  # Without an `end`, each preset has its own length.
            steps = min(x.graph.planned_steps(end) or 0 for x in self._models.values())
            return rounds_within(steps, len(rivals))

        rivals = self._choice.presets[1:]
        for name in rivals if rounds()[0] else ():
            try:
                self._models[name] = self._models.get(name) or self._open_rival(name)
            except UsageError as error:
                _LOG.warning("%s is left out of the race: %s", name, error)
        self._rounds, self._length = rounds()
        self._left, self._lines = list(self._models), {name: [] for name in self._models}
        if self._rounds:
            print(f"auto races {', '.join(self._left)}.", flush=True)

    def _take_turn(self, name: str) -> None:
        model = self._models[name]
        model.run.max_steps, model.run.is_finished = self._round * self._length, False
        model.run.wall_seconds = time.monotonic() - self._origin
        try:
            model.train(callbacks=[self], progress_bar=False)
        except UsageError as error:
            if name == self._favourite:
                raise
            _LOG.warning("%s is left out of the race: %s", name, error)
            self._left.remove(name)
            self._ahead = [x for x in self._ahead if x != name]
            return
        if model.run.is_finished:
            self._lines[name].append([x for x in model.metrics if x["phase"] == "eval"][-1])
            if model.graph.preset_validation_params.passes(self._lines[name][-1]):
                self._left = self._ahead = [name]

    def _judge_round(self) -> None:
        self._ahead = [x for x in self._left if self._beats(x, self._favourite)]
        self._left = [x for x in self._left if not self._beats(self._favourite, x)]
        self._round += 1

    def _score(self, name: str) -> tuple[float, ...]:
        return self._models[name].graph.preset_validation_params.score(self._lines[name][-1])

    def _beats(self, name: str, other: str) -> bool:
        is_higher = self._score(name) > self._score(other)
        return is_higher and differ_beyond_luck(self._lines[name][-1], self._lines[other][-1])
