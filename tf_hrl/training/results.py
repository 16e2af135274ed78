"""What an evaluation found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The means of one evaluation, and its episodes.

    Attributes:
        metrics: The names and values of an evaluation's line of metrics.
        episodes: A dict for each episode, with its `seed`, `return`, `length` and `success`. The
            seed is what `reset` was given. It is None in a task written in TensorFlow, whose
            episodes share one stream of random numbers.
        weights: Which weights played, in words, if that is known.
    """

    metrics: dict[str, Any]
    episodes: list[dict[str, Any]]
    weights: str | None = None

    @property
    def return_mean(self) -> float:
        """The mean of the episodes' undiscounted returns."""
        return self.metrics["return_mean"]

    @property
    def return_std(self) -> float | None:
        """Their sample standard deviation, or None after one episode."""
        return self.metrics.get("return_std")

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that succeeded, or None if the environment does not say."""
        return self.metrics["success_rate"]

    def __repr__(self) -> str:
        parts = [f"return {self.return_mean:.4g}"]
        if (error := standard_error(self.metrics)) is not None:
            returns = [episode["return"] for episode in self.episodes]
            parts[0] += (
                f" (standard error {error:.2g}, deviation {self.return_std:.3g}, "
                f"from {min(returns):.4g} to {max(returns):.4g})"
            )
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.4g}")
        parts.append(f"episodes {self.metrics['episodes']:,}")
        if self.weights:
            parts.append(f"with {self.weights}")
        return ", ".join(parts)


def standard_error(line: Mapping[str, Any]) -> float | None:
    """That of an evaluation's `return_mean`, if its spread is known."""
    spread = line.get("return_std")
    return None if spread is None else spread / math.sqrt(line["episodes"])
