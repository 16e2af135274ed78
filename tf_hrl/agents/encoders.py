"""The first part of each of an agent's networks: the encoder or torso, and any recurrent cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_hrl.agents.agent import Agent, ReplayWindow
from tf_hrl.core.checks import check_choice, check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, spec, zeros
from tf_hrl.core.transitions import (
    LAST_ACTION,
    Encoded,
    FeatureEntry,
    Features,
    RecurrentFeatures,
    Sequences,
    Successors,
    Transition,
)
from tf_hrl.networks.encoder import Encoder, join_entries, split_entries
from tf_hrl.networks.network import Network
from tf_hrl.networks.recurrent import CELLS, RecurrentEncoder, State
from tf_hrl.networks.torso import TorsoEncoder, TorsoFactory

_BURN_IN = 8


@dataclass(frozen=True)
class Recurrence:
    """As an agent's `recurrence`: each of its networks gets a recurrent cell after its encoder.

    Attributes:
        cell: 'gru' or 'lstm'.
        size: The cell's units.
        sequence_length: The consecutive actions through which a gradient flows. A batch is the
            agent's `batch_size` divided by this many sequences, rounded up.
        burn_in: For an off-policy agent, the actions before a sequence that only bring its stored
            state up to date (Kapturowski et al., 2019). By default 8.
    """

    cell: str = "gru"
    size: int = 64
    sequence_length: int = 16
    burn_in: int | None = None

    def __post_init__(self) -> None:
        check_choice("Recurrence.cell", self.cell, CELLS)
        for name, minimum in (("size", 1), ("sequence_length", 1), ("burn_in", 0)):
            if (value := getattr(self, name)) is not None or name != "burn_in":
                object.__setattr__(self, name, check_count(f"Recurrence.{name}", value, minimum))


class Encoders:
    """Makes each network's encoder, the built-in one or the user's torso, and steps their cells.

    It is not `Stateful`, since its layers hold only the initial values of a `Network`'s weights.
    """

    def __init__(
        self, agent: Agent, torso: TorsoFactory | None, recurrence: Recurrence | None
    ) -> None:
        if not isinstance(recurrence, Recurrence | None):
            raise UsageError(
                f"{agent.setting('recurrence')} must be a Recurrence, not {recurrence!r}. In gin, "
                "write @Recurrence()."
            )
        self.recurrence, self._torso, self._setting = recurrence, torso, agent.setting("torso")
        self._spaces, self._entries = agent.spaces, agent.spaces.feature_entries()
        self._torsos: list[TorsoEncoder] = []
        self._recurrent: list[tuple[RecurrentEncoder, Callable[[], Network]]] = []

    @property
    def state_spec(self) -> Nest:
        """The state of the cells made so far, and the last action."""
        cells = {x.key: spec(x.cell.state_size) for x, _ in self._recurrent}
        return cells | {LAST_ACTION: spec(self._spaces.action_size)} if cells else ()

    @property
    def replay_window(self) -> ReplayWindow | None:
        """The sequences from which the cells learn."""
        if self.recurrence is None:
            return None
        burn_in = self.recurrence.burn_in
        return ReplayWindow(
            self.recurrence.sequence_length, _BURN_IN if burn_in is None else burn_in
        )

    def make(self, key: str, network: Callable[[], Network]) -> keras.Layer:
        """Makes a layer from features to [B, n]. Any state of it joins the agent's under `key`.

        `network` will give the network of which the layer is a part.
        """
        if self.recurrence is None:
            return self.make_stateless()
        spaces, example, size = self._spaces, self._spaces.example(), self.recurrence.size
        remembered = [entry for entry in self._entries if not entry.is_relabelled]
        inner = self.make_for(self._split(example)[0], remembered)
        cell, action = CELLS[self.recurrence.cell](size, size), zeros(spaces.action_spec, 1)
        encoder = RecurrentEncoder(key, inner, cell, self._split, self._columns, example, action)
        self._recurrent.append((encoder, network))
        return encoder

    def make_stateless(self) -> keras.Layer:
        """Makes an encoder without a cell."""
        return self.make_for(self._spaces.example(), self._entries)

    def advance(self, features: Features, state: State) -> tuple[Any, State]:
        """Gives `features` as the networks take them when acting, and the state that follows."""
        outputs, following = {}, dict(state)
        for encoder, network in self._recurrent:
            with network().in_use():
                outputs[encoder.key], following[encoder.key] = encoder.step(features, state)
        return RecurrentFeatures(features, Encoded(outputs)), following

    def with_history(self, batch: Transition) -> Transition:
        """Joins each observation of a batch with the steps before it, for the cells to run over."""
        assert batch.history is not None
        seen, action, state, is_first, last, burn_in = batch.history
        sequences = is_first.shape[1]
        begin, end = burn_in * sequences, burn_in * sequences + last.shape[0]
        before = Sequences(
            tf.nest.map_structure(lambda x: x[:end], state),
            is_first[: end // sequences],
            tf.nest.map_structure(lambda x: x[:begin], seen) if begin else (),
        )
        after = Successors(state, is_first, seen, action, last)
        now: Any = RecurrentFeatures(batch.observation, before)
        following: Any = RecurrentFeatures(batch.next_observation, after)
        return batch._replace(observation=now, next_observation=following)

    def with_action(self, state: State, action: tf.Tensor) -> State:
        """Gives `state` with `action` as the last one."""
        return state | {LAST_ACTION: self._columns(action)}

    def check_compiles(self) -> None:
        """Refuses a torso that XLA cannot compile."""
        for torso in self._torsos[:1]:
            torso.check_compiles()

    def make_for(self, example: Features, entries: Sequence[FeatureEntry]) -> keras.Layer:
        """Makes an encoder without a cell, for features that hold only these entries."""
        if self._torso is None:
            return Encoder(example)
        setting = self._setting
        if withheld := [entry.name for entry in self._entries if entry not in entries]:
            setting += f" (with hindsight goals, {withheld[0]!r} goes past it)"
        self._torsos.append(TorsoEncoder(self._torso, example, entries, setting))
        return self._torsos[-1]

    def _split(self, features: Features) -> tuple[Features, Features | None]:
        """Keeps a goal that hindsight replaces out of the cell, so the state suits any goal."""
        goals = [entry for entry in self._entries if entry.is_relabelled]
        if not goals:
            return features, None
        arrays = split_entries(features, self._entries)
        return join_entries(arrays, (x for x in arrays if x not in goals)), join_entries(
            arrays, goals
        )

    def _columns(self, action: tf.Tensor) -> tf.Tensor:
        spaces = self._spaces
        if not spaces.is_discrete:
            return tf.clip_by_value(action, -1.0, 1.0)
        if not spaces.is_multi_discrete:
            return tf.one_hot(action, spaces.action_size)
        counts = enumerate(spaces.action.nvec.tolist())
        return tf.concat([tf.one_hot(action[:, i], count) for i, count in counts], axis=1)
