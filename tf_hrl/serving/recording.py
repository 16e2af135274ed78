"""Keeps what an evaluation plays, and writes it as a dataset."""

from collections import defaultdict
from typing import IO, Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.spaces import entry_name
from tf_hrl.core.tensors import Nest, Observation
from tf_hrl.datasets.npz import write_npz
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.training.metrics import Metrics
from tf_hrl.training.players import Player


class RecordingPlayer:
    """Plays as `player` does, and hands every step to Python. XLA cannot compile that."""

    def __init__(self, player: Player) -> None:
        self._player, self._steps = player, defaultdict[str, list[Any]](list)
        self.state_spec, self.level_names = player.state_spec, player.level_names

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, tf.Tensor, Metrics]:
        state, action, metrics = self._player.act(state, observation)
        self._keep(observations=observation, actions=action)
        return state, action, metrics

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        self._keep(
            next_observations=step.observation,
            rewards=step.reward,
            terminals=step.terminated,
            timeouts=over & ~step.terminated,
        )
        return self._player.observe(state, step, over)

    def write(self, file: IO[bytes], env: BatchedEnvironment, episodes: int) -> None:
        """Writes the episodes that counted, in the evaluation's order."""
        steps = {
            key: tf.nest.map_structure(lambda *x: np.stack(x), *x) for key, x in self._steps.items()
        }
        over = steps["terminals"] | steps["timeouts"]
        number = (np.cumsum(over, axis=0) - over) * env.rows + np.arange(env.rows)
        time, row = np.nonzero(number < episodes)
        order = np.argsort(number[time, row], kind="stable")
        steps = tf.nest.map_structure(lambda x: x[time[order], row[order]], steps)
        entries = {name: entry_name(leaf.path) for name, leaf in env.leaves.items()}
        for key in ("observations", "next_observations"):
            steps[key] = {entries.get(name, name): x for name, x in steps[key].items()}
        write_npz(file, steps, is_nested=list(env.observation_spec) != ["observation"])

    def _keep(self, **values: Nest) -> None:
        def keep(*arrays: np.ndarray) -> bool:
            for key, x in tf.nest.pack_sequence_as(values, list(map(np.array, arrays))).items():
                self._steps[key].append(x)
            return True

        tf.numpy_function(keep, tf.nest.flatten(values), tf.bool)
