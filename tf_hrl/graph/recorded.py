"""What a dataset changes about building a graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import entry_name, join, leaves
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.core.tensors import Nest
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.datasets.pieces import telling_rows
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.masks import FROM_INFO
from tf_hrl.envs.origins import REWARD, find_origins, find_reward_origin
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tensor import TensorEnvironment
from tf_hrl.hierarchy.directives import Steps, desired_leaves, joined
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.training.parameters import ScheduleParameters

DIGEST_KEY = "place/dataset"  # in a checkpoint
_DIGEST_BYTES = 32  # all that format 2 stored


class DatasetChangedError(UsageError):
    """A checkpoint was trained on other episodes."""


class SpacesOnly(TensorEnvironment):
    """Stands in for the environment of offline training that has none. It cannot be played."""

    def __init__(self, episodes: Episodes, env: EnvironmentParameters) -> None:
        space: spaces.Space = episodes.observation_space
        entries = dict(space) if isinstance(space, spaces.Dict) else {"observation": space}
        if env.goal_info_key and (key := episodes.goal_entry) and "desired_goal" not in entries:
            if key not in ("achieved_goal", "observation"):  # It is the only one.
                (only,) = leaves(space).values()
                key, entries = "observation", {"observation": only.space}
            space = spaces.Dict(entries | {"desired_goal": entries[key]})
        self.observation_space = space
        self.action_space, self.max_frames = episodes.action_space, int(episodes.lengths.max())
        has_masks = episodes.masks is not None and env.reading_version >= 3
        self.mask_source = FROM_INFO if has_masks else None

    def reset(self, rows: int, rng: Rng) -> Nest:
        return tf.zeros([rows])

    def observe(self, state: Nest) -> Nest:
        raise UsageError("This run has a dataset and no environment. Give it one to play in.")


def read_if_needed(
    dataset: DatasetParameters,
    agents: Sequence[AgentParameters],
    env: EnvironmentParameters,
    has_workers: bool,
) -> Episodes | None:
    """The episodes, unless there are none, or the levels only act and the spaces are known."""
    if dataset.path is None and dataset.offline:
        raise UsageError(
            "This config learns offline, and has nothing to learn from. Pass --dataset, or bind "
            "DatasetParameters.path."
        )
    if dataset.path is not None and has_workers:
        raise UsageError("Training with a dataset takes one process. Leave out --workers.")
    only_acts = all(each.frozen for each in agents) and env.env is not None
    return None if dataset.path is None or only_acts else read_dataset(dataset, env)


def offline_task(env: EnvironmentParameters, episodes: Episodes | None) -> EnvironmentParameters:
    """One copy of the environment, for its spaces, or else the dataset's spaces."""
    if env.env is not None or episodes is None:
        return replace(env, num_envs=1)
    stand_in = SpacesOnly(episodes, env)
    is_open = env.origins is None and env.reading_version >= 3
    return EnvironmentParameters(
        lambda: stand_in,
        end_goal=env.end_goal,
        goal_info_key=env.goal_info_key if env.goal_indices else None,
        goal_indices=env.goal_indices,
        origins=_origins(episodes, stand_in.observation_space) if is_open else env.origins,
        ignored_keys=env.ignored_keys,
        ignore_action_mask=env.ignore_action_mask,
        reading_version=env.reading_version,
    )


def _origins(episodes: Episodes, space: spaces.Space) -> dict[str, Any]:
    recorded = episodes.observed(telling_rows(list(episodes.observations.values())))
    samples = {
        name: recorded[key if (key := entry_name(x.path)) in recorded else str(episodes.goal_entry)]
        for name, x in leaves(space).items()
        if x.dtype == "float32"
    }
    origins = {name: x.tolist() for name, x in find_origins(samples).items()}
    rewards = episodes.rewards
    reward = 0 if rewards is None else find_reward_origin(rewards[telling_rows([rewards])])
    return origins | ({REWARD: reward} if reward else {})


def check_goal(env: BatchedEnvironment, asked: EnvironmentParameters) -> None:
    """Refuses a task without the goal that is `asked` for, now and not at the first evaluation."""
    if asked.goal_info_key is None or asked.end_goal is not None:
        return
    if not desired_leaves(env):
        entries = [entry_name(leaf.path) for leaf in env.leaves.values()]
        raise UsageError(
            f"This config learns to reach goals, but the observation has only {entries}. It needs "
            "the entry 'desired_goal' or, in a dataset alone, 'achieved_goal' or 'observation'."
        )
    if not env.in_graph:
        env.reset(0)


def offline_schedule(schedule: Any, can_evaluate: bool) -> ScheduleParameters:
    """Without heatup, and without evaluation if there is no environment."""
    for name in ("improve_steps", "steps_between_evaluation_periods"):
        if isinstance(getattr(schedule, name), EnvironmentEpisodes):
            raise UsageError(
                f"Offline training plays no episodes, so ScheduleParameters.{name} must be a "
                "number, which counts updates."
            )
    evaluation = schedule.evaluation_steps if can_evaluate else 0
    return replace(schedule, heatup_steps=0, evaluation_steps=evaluation)


def as_rollout(
    dataset: DatasetParameters, fitting: Episodes | None, env: BatchedEnvironment
) -> Steps:
    """Steps of the dataset as random play would give them, to estimate goals from."""
    episodes = fitting or fitted(read_dataset(dataset, env.parameters), env)
    starts = np.setdiff1d(telling_rows(list(episodes.observations.values())), episodes.ends)
    before, after = (
        join(env.observation_space, tf.nest.map_structure(tf.constant, episodes.observed(rows)))
        for rows in (starts, starts + 1)
    )
    desired = desired_leaves(env).values()
    goals = joined(before, desired) if desired else None
    return Steps(before, after, goals, np.cumsum(np.diff(starts, prepend=0) != 1)[:, None])


def digest_of(episodes: Episodes | None) -> dict[str, np.ndarray]:
    """What a checkpoint holds of its dataset: a digest, and whether format 2 read it otherwise."""
    if episodes is None:
        return {}
    is_read_anew = bool(episodes.corrections) or episodes.masks is not None
    return {DIGEST_KEY: np.frombuffer(episodes.digest() + bytes([is_read_anew]), np.uint8)}


def check_same_dataset(state: Any, digest: dict[str, np.ndarray], path: str | None) -> None:
    """Refuses a checkpoint's `state` if it was trained on other episodes."""
    stored, own = (bytes(x.get(DIGEST_KEY, b"")) for x in (state, digest))
    cannot_tell = len(stored) == _DIGEST_BYTES and own[_DIGEST_BYTES:] == b"\1"
    if stored[:_DIGEST_BYTES] != own[:_DIGEST_BYTES] and not cannot_tell:
        before = "other episodes" if DIGEST_KEY in state else "no dataset"
        now = f"those in {path}" if digest else "none"
        raise DatasetChangedError(
            f"The dataset has changed: the run was trained with {before}, and now has {now}. "
            "Go back to what it had, or give another --root_dir for a new run."
        )
