"""Which environment to train on, and when its episodes end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import tensorflow as tf

from tf_hrl.cond_fn import env_restart, true_fn
from tf_hrl.core.checks import check_count, check_positive
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.controllers import Controller
from tf_hrl.envs.events import Events


def on_termination(observation: Any, reward: tf.Tensor, terminated: tf.Tensor) -> tf.Tensor:
    """A `success_fn` for tasks that terminate only at their goal."""
    return terminated


@dataclass(frozen=True)
class EnvironmentParameters:
    """The environment and its copies.

    Attributes:
        env: A gymnasium id, 'envpool:ID', or a function or class that makes a `gymnasium.Env`, a
            `VectorEnv`, a `GymWrapper` or a `TensorEnvironment`. It may take `num_envs`.
        kwargs: Arguments for making it.
        eval_kwargs: Further arguments for the evaluation copies. By default, the environment's own
            `default_eval_kwargs`, where `kwargs` leaves them open.
        num_envs: Copies that training steps together.
        max_frames: Steps after which an episode is truncated. By default the environment's limit.
        step_cond_fn: Whether a step is counted, and stored by the bottom level.
        reset_episode_cond_fn: Whether to end the episode and leave the simulator as it is.
        reset_env_cond_fn: Whether to reset the simulator, which ends the episode too.
        end_goal: A fixed goal for the top level, in its goal space or that of the level below.
        success_fn: `(observation, reward, terminated)` to a bool for each row, asked after each
            step. By default `is_success` or `success` in the step's info.
        max_eval_frames: Where evaluation cuts off an episode that has no limit of its own.
        overlap: Whether gymnasium environments step while the agents learn. By default they do
            where that is safe and a timing shows a gain. The results are the same.
        reading_version: The rules by which the environment is read. A stored run keeps those of
            the format in which it began.
        log_info: Keys of a step's info whose numbers go into the metrics; 'a/b' when nested.
        processes: With more than 1, gymnasium environments are spread over that many other
            processes, which step at the same time. By default training's are, where that is safe
            and a timing shows a gain. The results are the same.
        process_timeout: Seconds after which one of those that gives no answer counts as hung.
            It has 120 more to start.
        single_copy: Never to make a second copy, so that evaluation uses the training one. By
            default that happens once making a second copy has failed.
        seed_once: Whether to seed only each copy's first reset. A resumed run then begins new
            episodes, so it differs from one that never stopped.
        goal_info_key: The key under which the info of a gymnasium environment's reset has a goal,
            as in OGBench. The observation is then a dict of `observation` and `desired_goal`. One
            that is a dict already stays as it is.
        goal_indices: With `goal_info_key`, the elements of the observation that goals are about.
            They become `achieved_goal`. The goal in the info may be a whole observation, or just
            these, as with OGBench's `oraclerep`.
        task_id: With `goal_info_key`, the option `task_id` of every reset, as OGBench takes it.
        ignored_keys: Keys of the observation that no level gets; 'a/b' when nested.
        max_sequence_length: The length to which a `Sequence` in the observation is padded.
        ignore_action_mask: Whether to train as if the environment gave no action mask.
        store_info: Whether replay keeps each step's info for `compute_reward`. By default it does
            if that function is seen to read it.
        origins: What is subtracted from observations, by input name, and from the 'reward' before
            they become float32. By default a trial finds those that float32 cannot resolve.
        vectorized: Whether an id that has both kinds is made by its `vector_entry_point`. By
            default it is, unless it is gymnasium's own or `processes` is above 1.
        events: Events that every level sees, as `Subtasks` takes them. That sets these itself.
        controllers: For each skill of the bottom level, its controller or None. `Skills` sets it.
    """

    env: str | Callable[..., Any] | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    eval_kwargs: Mapping[str, Any] | None = None
    num_envs: int = 1
    max_frames: int | None = None
    step_cond_fn: Callable[..., Any] = true_fn
    reset_episode_cond_fn: Callable[..., Any] = env_restart
    reset_env_cond_fn: Callable[..., Any] = env_restart
    end_goal: Sequence[float] | None = None
    success_fn: Callable[..., Any] | None = None
    max_eval_frames: int = 10_000
    overlap: bool | None = None
    reading_version: Literal[1, 2, 3] = 3
    log_info: Sequence[str] = ()
    processes: int | None = None
    process_timeout: float = 300.0
    single_copy: bool = False
    seed_once: bool = False
    goal_info_key: str | None = None
    ignored_keys: Sequence[str] = ()
    max_sequence_length: int = 32
    ignore_action_mask: bool = False
    store_info: bool | None = None
    origins: Mapping[str, Any] | None = None
    vectorized: bool | None = None
    events: Events = ()
    controllers: Sequence[Controller | None] = ()
    task_id: int | None = None
    goal_indices: Sequence[int] | None = None

    def __post_init__(self) -> None:
        optional = [x for x in ("max_frames", "processes") if getattr(self, x) is not None]
        for name in ("num_envs", "max_eval_frames", "max_sequence_length", *optional):
            count = check_count(f"EnvironmentParameters.{name}", getattr(self, name))
            object.__setattr__(self, name, count)
        check_positive("EnvironmentParameters.process_timeout", self.process_timeout)
        for name in ("log_info", "ignored_keys"):
            keys = getattr(self, name)
            if not isinstance(keys, list | tuple) or not all(isinstance(x, str) for x in keys):
                raise UsageError(
                    f"EnvironmentParameters.{name} must be a list of keys such as ['cost'], not "
                    f"{keys!r}."
                )
        if self.goal_indices is not None and not (self.goal_info_key and self.goal_indices):
            raise UsageError(
                "EnvironmentParameters.goal_indices must list elements of a goal that comes from "
                "goal_info_key. Set both, or choose a level's goals with GoalSpace.indices."
            )
        if self.single_copy and self.num_envs > 1:
            raise UsageError(
                f"EnvironmentParameters.single_copy allows one copy, but num_envs is "
                f"{self.num_envs}. Set num_envs to 1."
            )
