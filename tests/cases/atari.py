"""Pong behind gymnasium's own Atari wrappers."""

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation


def make_pong():
    game = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    return FrameStackObservation(AtariPreprocessing(game), 4)


gymnasium.register("WrappedPong-v0", make_pong)
