"""Plays an exported model on fresh episodes."""

from contextlib import closing
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.spaces import leaf_of, leaves
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.graph import EnvironmentParameters
from tf_hrl.serving import load_policy
from tf_hrl.serving.model import DEFAULT_SIGNATURE
from tf_hrl.training.evaluation import Evaluator
from tf_hrl.training.players import ExportPlayer


def judge_export(
    model_dir: str | Path, env_params: EnvironmentParameters, episodes: int, seed: int = 0
) -> dict[str, Any]:
    """The export's figures on episodes from a stream that training never draws from."""
    policy = load_policy(model_dir)
    model = tf.saved_model.load(str(policy.path))
    player = ExportPlayer(model.signatures[DEFAULT_SIGNATURE])
    evaluator = Evaluator(player, env_params, EnvironmentEpisodes(episodes), xla=False)
    with closing(evaluator.env) as env:
        _check_fit(policy, env)
        figures = evaluator.run(derive_seed(seed, "fresh episodes")) or {}
    del figures["levels"]  # the export does not show its levels' insides
    return figures


def _check_fit(policy: Any, env: BatchedEnvironment) -> None:
    def shapes(owner: Any) -> tuple[object, ...]:
        observed = {name: (x.shape, x.dtype) for name, x in leaves(owner.observation_space).items()}
        return observed, leaf_of(owner.action_space)[2:]

    if shapes(policy) != shapes(env):
        raise UsageError(
            f"The model maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {env.observation_space} and {env.action_space}. Give the --env that "
            "it was trained on."
        )
