"""Environments that a stock preset has to train on, and the returns that it has to reach."""

import math
from collections.abc import Sequence
from typing import NamedTuple

HINDSIGHT = "AgentParameters.relabellers = [@HindsightGoals()]"


class Case(NamedTuple):
    env: str
    preset: str
    steps: int
    low: float = -math.inf
    high: float = math.inf
    bindings: Sequence[str] = ()

    def flags(self):
        """What the check and train commands need."""
        settings = (f"--gin_param={each}" for each in self.bindings)
        return ["--gin_file", self.preset, "--env", self.env, *settings]


def _small(name, *rest):
    return Case(f"tests.cases.ordinary_envs:{name}-v0", *rest)


SMALL = {
    "SkipOverLimit": _small("SkipOverLimit", "dqn", 1500, 40, 40),
    "PaidAtLimit": _small("PaidAtLimit", "dqn", 1500, 40, 40),
    "ByteBoard": _small("ByteBoard", "dqn", 6000, 10, 10),
    "LooseBounds": _small(
        "LooseBounds", "dqn", 6000, 10, 10, ["AgentParameters.input_filter = None"]
    ),
    "IntegerBox": _small("IntegerBox", "td3", 10_000, 10, 10),
    "Switches": _small("Switches", "ppo", 50_000, 9, 10),
    "Masked": _small("Masked", "dqn", 6000, 10, 10),
    "NamedSensors": _small("NamedSensors", "dqn", 6000, 10, 10),
    "Exclusive": _small("Exclusive", "dqn", 6000, 10, 10, ["EnvironmentParameters.num_envs = 1"]),
    "Reach": _small("Reach", "td3", 10_000, -6, 0, [HINDSIGHT]),
    "NestedGoal": _small("NestedGoal", "td3", 10_000, -6, 0, [HINDSIGHT]),
}

_MINIGRID, _POPGYM = "minigrid:MiniGrid-Empty-5x5-v0", "popgym:popgym-RepeatPreviousEasy-v0"
_FETCH, _KITCHEN = "gymnasium_robotics:FetchReach-v4", "gymnasium_robotics:FrankaKitchen-v1"
# The bounds are those of any policy. Taxi's is for legal moves: an illegal one costs 10.
THIRD_PARTY = {
    "MiniGrid": Case(_MINIGRID, "dqn", 3000, 0, 1),
    "MiniGrid-ppo": Case(_MINIGRID, "ppo", 5000, 0, 1),
    "Taxi": Case("Taxi-v4", "dqn", 3000, -200, 20),
    "Taxi-ppo": Case("Taxi-v4", "ppo", 5000, -200, 20),
    "FetchReach": Case(_FETCH, "sac", 1200, -50, 0),
    "FetchReach-hindsight": Case(_FETCH, "td3", 3000, -50, 0, [HINDSIGHT]),
    "FetchReach-hac": Case(_FETCH, "hac", 5000, -50, 0),
    "FetchReach-hiro": Case(_FETCH, "hiro", 5000, -50, 0),
    "FrankaKitchen": Case(_KITCHEN, "td3", 1100, 0, 7),
    "FrankaKitchen-hindsight": Case(_KITCHEN, "td3", 1100, 0, 7, [HINDSIGHT]),
    "Pong": Case("tests.cases.atari:WrappedPong-v0", "dqn", 1200, -21, 21),
    "POPGym": Case(_POPGYM, "ppo", 5000, -1, 1),
    "POPGym-Battleship": Case("popgym:popgym-BattleshipEasy-v0", "dqn", 3000, -2, 1),
    "POPGym-Autoencode": Case("popgym:popgym-AutoencodeEasy-v0", "dqn", 3000, -1, 1),
}
