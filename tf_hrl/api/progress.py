"""The progress bar. Where the output is not a terminal, it is a plain line now and then."""

import sys
import time
import warnings
from typing import Any

from tqdm import TqdmWarning

from tf_hrl.graph import Callback
from tf_hrl.runs.metrics import Line

# In a notebook without ipywidgets it warns, and draws the bar as text.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

_PLAIN_LINE_SECONDS = 10


def describe_evaluation(line: Line) -> str:
    names = {"return_mean": "return", "success_rate": "success"}
    metrics = (
        f"{word} {line[key]:.4g}" for key, word in names.items() if line.get(key) is not None
    )
    return ", ".join(metrics)


class Progress(Callback):
    """Shows the steps, steps per second, the time left and the latest evaluation."""

    def __init__(self, env_steps: int, planned_steps: int | None, unit: str = "steps"):
        self._bar = tqdm(
            initial=env_steps,
            total=planned_steps,
            unit=f" {unit}",
            unit_scale=True,
            dynamic_ncols=True,
            postfix="compiling",
            disable=False if "ipykernel" in sys.modules else None,  # A notebook is no terminal.
        )
        self._planned_steps, self._unit = planned_steps, unit
        self._evaluation = ""
        self._last_printed: tuple[int, float] | None = None

    def on_metrics(self, graph: Any, line: Line) -> None:
        if line["phase"] == "eval":
            self._evaluation = f"eval {describe_evaluation(line)}"

    def on_progress(self, graph: Any) -> None:
        steps = graph.env_steps
        total = self._planned_steps and max(self._planned_steps, steps)
        if self._last_printed is None:  # The clock starts here, so compiling skews no estimate.
            self._last_printed = (steps, time.monotonic())
            self._bar.initial = self._bar.n = self._bar.last_print_n = steps
            self._bar.unpause()
        if not self._bar.disable:
            self._bar.total = total
            self._bar.set_postfix_str(self._evaluation, refresh=False)
            self._bar.update(steps - self._bar.n)
            return
        steps_then, then = self._last_printed
        now = time.monotonic()
        if now - then >= _PLAIN_LINE_SECONDS and steps > steps_then:
            rate = (steps - steps_then) / (now - then)
            parts = [f"{steps:,}{f' of {total:,}' if total else ''} {self._unit}"]
            parts.append(f"{rate:,.0f} {self._unit}/s")
            parts.append(f"{tqdm.format_interval((total - steps) / rate)} left" if total else "")
            print(", ".join(filter(None, [*parts, self._evaluation])), file=sys.stderr)
            self._last_printed = (steps, now)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(self._evaluation, refresh=False)
        self._bar.close()
