"""Plays an exported model on fresh episodes."""

from contextlib import closing
from pathlib import Path
from typing import Any

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.spaces import leaf_of
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.core.tensors import Observation
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.masks import choice_counts
from tf_hrl.graph import EnvironmentParameters
from tf_hrl.serving import load_policy
from tf_hrl.serving.guards import allow_all_if_empty
from tf_hrl.serving.model import load_step
from tf_hrl.training.evaluation import Evaluator
from tf_hrl.training.players import ExportPlayer


def judge_export(
    model_dir: str | Path, env_params: EnvironmentParameters, episodes: int, seed: int = 0
) -> dict[str, Any]:
    """The export's figures on episodes from a stream that training never draws from."""
    policy = load_policy(model_dir)
    choices = choice_counts(policy.action_space)

    def with_some_action(inputs: Observation) -> Observation:
        """The environment refuses an empty mask itself, and knows the step."""
        name = policy.mask_name
        return inputs | {name: allow_all_if_empty(inputs[name], choices)} if name else inputs

    player = ExportPlayer(load_step(policy.path), with_some_action)
    evaluator = Evaluator(player, env_params, EnvironmentEpisodes(episodes), xla=False)
    with closing(evaluator.env) as env:
        _check_fit(policy, env)
        figures = evaluator.run(derive_seed(seed, "fresh episodes")) or {}
    del figures["levels"]  # the export does not show its levels' insides
    return figures


def _check_fit(policy: Any, env: BatchedEnvironment) -> None:
    inputs = policy.description["inputs"]
    needed = {name: (x["shape"][1:], x["dtype"]) for name, x in inputs.items() if "path" in x}
    given = {name: (list(x.shape), x.dtype) for name, x in env.leaves.items()}
    actions = [(leaf_of(x.action_space)[2:], choice_counts(x.action_space)) for x in (policy, env)]
    if needed != given or actions[0] != actions[1]:
        raise UsageError(
            f"The model maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {env.observation_space} and {env.action_space}. Give the --env that "
            "it was trained on."
        )
    if policy.mask_name not in (None, env.mask_name):
        raise UsageError(
            "The model was trained with action masks, and the environment gives none. Give the "
            "--env that it was trained on."
        )
