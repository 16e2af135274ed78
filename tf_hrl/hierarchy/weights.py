"""Loads saved weights into a level, whose agent may make some variables only when first run."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tf_hrl.agents.agent import Agent, Exploration
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled, zeros
from tf_hrl.core.transitions import Rollout, Transition
from tf_hrl.core.variables import load_variables

if TYPE_CHECKING:
    from tf_hrl.hierarchy.level import LevelManager

OPTIONAL_PARTS = ("goals/", "relabellers/", "learners/")


def load_weights_into(level: "LevelManager", weights: Mapping[str, Any]) -> list[str]:
    """Gives a level the weights of a trained one. Returns what the user should be told.

    A loaded level may be given another goal space, or other relabellers or learners, so those take
    what values there are. The entries that its agent does not see may have other shapes.
    """
    saved = SavedArrays.of(weights)
    make_lazy_variables(level, [name for name in saved if not name.startswith(OPTIONAL_PARTS)])
    variables = level.variables()
    saved, notes = saved.migrated(variables)
    unmatched = {x for x in variables.keys() ^ saved.keys() if x.startswith(OPTIONAL_PARTS)}
    if level.agent is not None:
        unseen = tuple(f"input/late/{name}/" for name in level.input.hidden)
        unmatched |= {x for x in variables.keys() | saved.keys() if x.startswith(unseen)}
    try:
        load_variables(
            {name: x for name, x in variables.items() if name not in unmatched},
            saved.renamed({name: name for name in saved if name not in unmatched}),
        )
    except UsageError as error:
        raise UsageError(
            f"The loaded level does not fit here. {error} It needs the observations, goals and "
            "actions that it was trained with."
        ) from None
    return [f"{level.name}: {note}" for note in notes]


def make_lazy_variables(level: "LevelManager", saved: Collection[str]) -> None:
    """Traces the level if `saved` names variables that it lacks. No value changes.

    Keras layers and optimisers that nobody built make their variables on their first call.
    """
    if level.agent is None or set(saved) <= level.variables().keys():
        return

    def use_everything() -> None:
        _act_and_learn(level.agent)
        level.input.reward(tf.zeros([1]))

    compiled(use_everything, xla=False).get_concrete_function()


def _act_and_learn(agent: Agent) -> None:
    rows, rng = agent.rollout_steps or agent.batch_size, Rng(0)
    observation, no = agent.spaces.example(rows), tf.zeros([rows], tf.bool)
    state = zeros(agent.state_spec, rows)
    agent.step(observation, state, None)
    exploration = Exploration(rng, tf.constant(0, tf.int64), agent.begin_episode(rows, rng))
    action = tf.cast(agent.step(observation, state, exploration)[0], agent.spaces.action_spec.dtype)
    annotations = agent.annotate(observation, action, rng)
    batch = Transition(observation, action, tf.zeros([rows]), observation, no, annotations)
    if agent.learns:
        on_policy = agent.rollout_steps is not None
        agent.learn_from_batch(
            Rollout(batch, ~no[:, None], no[:, None]) if on_policy else batch, rng
        )
