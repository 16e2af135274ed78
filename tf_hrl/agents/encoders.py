"""The first part of each of a built-in agent's networks."""

from typing import TYPE_CHECKING

import keras

from tf_hrl.networks.encoder import Encoder
from tf_hrl.networks.torso import TorsoEncoder, TorsoFactory

if TYPE_CHECKING:
    from tf_hrl.agents.agent import Agent


class Encoders:
    """Makes an encoder for each network: the built-in one, or the user's torso.

    It is not `Stateful`, since its layers hold only the initial values of a `Network`'s weights.
    """

    def __init__(self, agent: "Agent", torso: TorsoFactory | None) -> None:
        self._spaces, self._setting, self._torso = agent.spaces, agent.setting, torso
        self._torsos: list[TorsoEncoder] = []

    def make(self) -> keras.Layer:
        """A new layer from features to [B, n]."""
        example = self._spaces.example()
        if self._torso is None:
            return Encoder(example)
        entries, setting = self._spaces.feature_entries(), self._setting("torso")
        self._torsos.append(TorsoEncoder(self._torso, example, entries, setting))
        return self._torsos[-1]

    def check_compiles(self) -> None:
        """Refuses a torso that XLA cannot compile."""
        for torso in self._torsos[:1]:
            torso.check_compiles()
