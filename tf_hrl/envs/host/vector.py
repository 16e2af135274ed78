"""Steps all the copies of a vector environment at once, in any of its modes of resetting."""

import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from tf_hrl.core.actions import layout_of
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, pick
from tf_hrl.envs.host.episodes import EpisodeRunner
from tf_hrl.envs.host.simulators import Arrays, WrapperGroup
from tf_hrl.envs.info import SUCCESS_UNKNOWN, column_of, row_of
from tf_hrl.envs.making import Recipe
from tf_hrl.envs.vector import FirstRow, Vector, final_parts, is_listed

Infos = Mapping[str, Any]


class VectorGroup(WrapperGroup):
    """Its one member is the first copy, which is what trials play. `whole` makes it a batch."""

    def __init__(self, env: VectorEnv, recipe: Recipe, whole: bool) -> None:
        self.vector = vector = Vector(env)
        if recipe.goal_info_key or (recipe.max_frames or 0) > (vector.max_frames or np.inf):
            raise UsageError(
                "A vector environment takes no goal_info_key, and no max_frames beyond its own "
                f"limit of {vector.max_frames}. Change the environment itself, or use single ones."
            )
        limit, row = recipe.max_frames or vector.max_frames, FirstRow(vector)
        super().__init__([recipe._replace(env=lambda: row, kwargs={}, max_frames=limit).make()])
        self.rows = vector.rows if whole else 1
        self.last_infos: tuple[Infos, Infos, np.ndarray] | None = None
        self._masks_method = vector.declared("action_masks")

    def infos(self) -> list[Infos]:
        if self.last_infos is None:
            return super().infos()
        infos, final, is_final = self.last_infos
        return [row_of(final if x else infos, row) for row, x in enumerate(is_final)]

    def read_all(self, observations: Any, infos: Infos, rows: np.ndarray, is_last: Any) -> Arrays:
        """Reads a batch. Of those where `rows` is false, what it gives may be anything."""
        is_plain = not (self._pads or self.left_out or ACTION_MASK in self._forms)
        if is_plain and rows.all() and not is_listed(observations):
            return self._checked({name: self._array(name, observations) for name in self.leaves})
        batch = {name: np.zeros_like(x) for name, x in self._empty(len(rows)).items()}
        each, asks = self.vector.split(observations), ACTION_MASK in batch and self._masks_method
        # For a final observation alone, the method would speak of the episode that has begun.
        masks = self._masks_method() if asks and is_last is not True else [None] * len(rows)
        for row in np.flatnonzero(rows).tolist():
            member: Any = SimpleNamespace(info=row_of(infos, row), clock=0)
            member.action_masks = lambda row=row: masks[row]
            self._write(batch, row, member, each[row], np.broadcast_to(is_last, len(rows))[row])
        self._checked({name: x[rows] for name, x in batch.items()})
        return batch

    def _array(self, name: str, observations: Any) -> np.ndarray:
        (shape, kind), origin = self._forms[name], self._origins.get(name)
        given = np.asarray(pick(observations, self.leaves[name].path))
        if given.shape != (self.vector.rows, *shape):
            raise UsageError(
                f"The vector environment's {name} has the shape {given.shape}, but its spaces say "
                f"{(self.vector.rows, *shape)}. Correct one of the two."
            )
        return (given if origin is None else given.astype(float) - origin).astype(kind)


class VectorRunner(EpisodeRunner):
    """Runs a vector environment's episodes. They cannot be replayed, so a resume begins new ones.

    One that resets on the next step keeps an ended row waiting for that step. The row is shown the
    start of its last episode meanwhile, and its action has no effect.

    Attributes:
        waiting: The rows whose next step is such a reset.
    """

    _group: VectorGroup

    def restart(self) -> None:
        rows, vector = np.ones(len(self._rows), bool), self._group.vector
        seed = self.seed_of(0, int(self._resets[0]))
        self._resets[0] += 1
        self.observation = self._group.read_all(*vector.env.reset(seed=seed), rows, False)
        self._starts = {name: x.copy() for name, x in self.observation.items()}
        self.waiting = ~rows
        self._clocks = np.zeros(len(rows), np.int64)
        self._check_any_masks()

    def step(
        self, action: np.ndarray, end_episode: np.ndarray, reset_env: np.ndarray
    ) -> tuple[Arrays, np.ndarray]:
        group, idle = self._group, self.waiting
        vector, space = group.vector, group.description.action_space
        action = action.astype(space.dtype)
        batch = layout.unflat(action) if (layout := layout_of(space)) else action
        observations, rewards, terminated, truncated, infos = vector.env.step(batch)
        ended = np.logical_or(terminated, truncated)
        if idle.any() and (ended | (np.asarray(rewards) != 0))[idle].any():
            raise UsageError(
                "The vector environment paid or ended on the step after an episode's end, so it "
                'does not reset there. Correct its metadata["autoreset_mode"].'
            )
        is_final = ended & (vector.mode == AutoresetMode.SAME_STEP)
        reached = following = group.read_all(
            observations, infos, np.ones_like(idle), ended & ~is_final
        )
        final = infos
        if is_final.any():
            last, final = final_parts(infos)
            reached = _where(is_final, group.read_all(last, final, is_final, True), following)
        group.last_infos = infos, final, is_final
        self._clocks += ~idle
        truncated = truncated | (self._clocks >= (self._max_frames or np.inf))
        results = self._results(rewards, terminated, truncated & ~terminated, idle, reached)

        is_over = (terminated | truncated | reset_env) & ~idle
        self.waiting = ended & (vector.mode == AutoresetMode.NEXT_STEP)
        if (by_hand := is_over & (~ended | (vector.mode == AutoresetMode.DISABLED))).any():
            firsts = group.read_all(*vector.reset_rows(by_hand), by_hand, False)
            following = _where(by_hand, firsts, following)
        self._starts = _where(idle | (is_over & ~self.waiting), following, self._starts)
        self.observation = _where(self.waiting, self._starts, following)
        self._clocks[is_over] = 0
        self._check_any_masks()
        return reached, results

    def get_record(self) -> dict[str, np.ndarray]:
        kept = ("seed", "resets", "own_states")
        return {name: x for name, x in super().get_record().items() if name in kept}

    def replay(self, record: Mapping[str, np.ndarray]) -> np.ndarray:
        self._seed, self._resets[:] = int(record["seed"]), record["resets"]
        if "own_states" in record and self._group.description.has_own_state:
            self.set_own_states(json.loads(record["own_states"].tobytes()))
        self.restart()
        return np.ones(len(self._rows), bool)

    def _results(
        self, rewards: Any, terminated: Any, truncated: Any, idle: np.ndarray, reached: Arrays
    ) -> np.ndarray:
        assert self._group.last_infos
        infos, final, is_final = self._group.last_infos

        def column(key: str) -> np.ndarray:
            own = column_of(infos, key, len(idle))
            own = (
                np.where(is_final, column_of(final, key, len(idle)), own) if is_final.any() else own
            )
            return np.where(idle, np.nan, own)

        success = np.where(np.isnan(first := column("is_success")), column("success"), first)
        success = np.nan_to_num(success, nan=SUCCESS_UNKNOWN)
        logged = map(column, self._group.reading.log_info)
        results = np.column_stack([rewards, terminated, truncated, success, *logged])
        if self.reward_origin:
            for length in self._clocks[terminated].tolist():
                self._check_length(length, terminated=True)
        if self.more_results:
            results = np.column_stack([results, self.more_results(reached, results, ~idle)])
        results[~idle, 0] -= self.reward_origin
        return results

    def _check_any_masks(self) -> None:
        if self._mask and (empty := self._mask.is_empty(self.observation[self._mask.name])).any():
            row = int(empty.argmax())
            raise self._mask.empty_error(f"at step {self._clocks[row]:,} of environment {row}")


def _where(rows: np.ndarray, chosen: Arrays, other: Arrays) -> Arrays:
    if not rows.any():
        return other
    merged = {name: x.copy() for name, x in other.items()}
    for name, x in merged.items():
        x[rows] = chosen[name][rows]
    return merged
