"""Tasks by other people, on which `auto` is compared with the general presets."""

from typing import NamedTuple

RANDOM, PEER = "random play", "SB3"  # the rows that are no preset
DENSE = ("sac", "td3", "ppo")
MAZE = ("planner", "her", "hiro")
ARM = ("relay", "her", "planner")
DISCRETE = ("ppo", "dqn", "recurrent_ppo", "recurrent_dqn", "explore")


class Task(NamedTuple):
    """An environment, its budget, and the general presets that may suit it."""

    env: str
    steps: int
    rivals: tuple[str, ...]
    is_held_out: bool
    metric: str = "return_mean"

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2]


TASKS = [
    Task("Pendulum-v1", 20_000, DENSE, False),
    Task("Reacher-v5", 30_000, DENSE, True),
    Task("gymnasium_robotics:PointMaze_UMaze-v3", 30_000, MAZE, False, "success_rate"),
    Task("gymnasium_robotics:PointMaze_Medium_Diverse_GR-v3", 50_000, MAZE, True, "success_rate"),
    Task("gymnasium_robotics:FetchPush-v4", 70_000, ARM, False, "success_rate"),
    Task("gymnasium_robotics:FetchReach-v4", 15_000, ARM, True, "success_rate"),
    Task("minigrid:MiniGrid-DoorKey-6x6-v0", 100_000, DISCRETE, False),
    Task("minigrid:MiniGrid-Unlock-v0", 100_000, DISCRETE, True),
    Task("popgym:popgym-RepeatPreviousEasy-v0", 100_000, DISCRETE, False),
    Task("popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0", 100_000, DISCRETE, False),
    Task("Taxi-v4", 100_000, DISCRETE, False),
    Task("or_gymnasium:VMPacking-v0", 100_000, DISCRETE, True),
    # Listed for a mask, which it turns out to have only as an option that cannot be set.
    Task("or_gymnasium:BinPacking-v0", 100_000, DISCRETE, False),
]
