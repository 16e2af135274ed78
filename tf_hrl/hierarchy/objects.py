"""Goals that are about where things lie, and not about the body that moves them."""

import copy
from typing import Any

import numpy as np

from tf_hrl.hierarchy.directives import Evidence
from tf_hrl.hierarchy.goals import GoalSpace

_AT_REST, _RESTING_SHARE = 1e-3, 0.25  # of an element's mean step, and of all steps
_LASTING = 0.35  # A step is at most this share of the element's spread.
_ROTATION_SIZES = (4, 2)  # a quaternion, and an angle's cosine and sine


class ObjectGoals(GoalSpace):
    """A `GoalSpace` whose `indices`, if left open, are found: the places and states of objects.

    Those are the elements that often lie still, and keep a new value for a while. How an object is
    turned counts only if nothing else does. Where nothing lies still, or the task has an
    `achieved_goal`, it is a plain `GoalSpace`.
    """

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        if self.indices is not None or self.is_achieved_goal:
            return super().estimate(evidence)
        before, after = self._points(evidence.steps()[-1])
        chosen = copy.copy(self)
        chosen.indices = find_objects(before, after)
        return {"indices": chosen.indices} | chosen.fitted(evidence.env).estimate(evidence)

    def summary(self) -> tuple[str, str]:
        what, bounds = super().summary()
        return what, bounds + (f", for the elements {self.indices}" if self.indices else "")


def find_objects(before: np.ndarray, after: np.ndarray) -> list[int]:
    """Chooses elements from the two ends of steps, [N, k]."""
    moves = np.abs(after - before)
    rests = np.quantile(moves, _RESTING_SHARE, axis=0) <= _AT_REST * moves.mean(axis=0)
    rests &= moves.any(axis=0)  # What no step changes cannot be brought about.
    lasts = np.sqrt(np.mean(moves**2, axis=0)) < _LASTING * before.std(axis=0)
    choices = (rests & lasts & ~_is_rotation(before), rests & lasts, np.ones_like(rests))
    return np.flatnonzero(next(x for x in choices if x.any())).tolist()


def _is_rotation(points: np.ndarray) -> np.ndarray:
    """Finds neighbouring elements whose length is always 1, unless they are one-hot."""
    found = np.zeros(points.shape[1], bool)
    for size in _ROTATION_SIZES:
        for start in range(len(found) - size + 1):
            part = points[:, start : start + size]
            is_unit = np.allclose(np.sum(part**2, axis=1), 1, atol=1e-3)
            found[start : start + size] |= is_unit and not np.isin(part, (0, 1)).all()
    return found
