"""How one level acts during training."""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.agents.agent import Exploration
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, as_count, select, specs_of, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful, counter, row_state
from tf_hrl.hierarchy.level import LevelManager, Situation


class _ExplorationState(NamedTuple):
    episode: Nest  # what the agent drew for its episode
    annotations: Nest  # of the action under way
    testing: Nest  # whether the levels below are to follow that action without noise


class Explorer(Stateful):
    """Adds to a level's choices the heatup, the agent's own exploration and subgoal tests."""

    def __init__(self, level: LevelManager, rows: int, above: "Explorer | None") -> None:
        self.level, self._rows = level, rows
        self.manager = above.level if above else None
        self._tested_by = above if above is not None and above.tests else None
        shares = [r.test_share for r in level.relabellers] if level.learns else []
        self._test_share = max(shares, default=0.0)
        self.tests: bool = bool(self._test_share or self._tested_by)
        self.actions = counter()
        held = _ExplorationState((), (), tf.zeros([rows], tf.bool) if self.tests else ())
        if self._explores:
            agent, spaces, rng = level.agent, level.agent.spaces, Rng(0)
            notes = agent.annotate(spaces.example(rows), zeros(spaces.action_spec, rows), rng)
            held = held._replace(episode=agent.begin_episode(rows, rng), annotations=notes)
        self.held = row_state(zeros(specs_of(held), rows), level.real_environment.in_graph)

    @property
    def _explores(self) -> bool:
        return self.level.agent is not None and not self.level.parameters.frozen

    def exploration(self, rng: Rng) -> Exploration | None:
        """What the agent explores with when it is asked whether its turn ends."""
        if not self._explores:
            return None
        return Exploration(rng.fork(), tf.identity(self.actions), self.held.read().episode)

    def choose(
        self, features: Features, situation: Situation, *, rng: Rng, heatup: tf.Tensor
    ) -> tuple[tf.Tensor, Nest]:
        """The agent's action and next state, for each row that is due."""
        agent, held, rows = self.level.agent, self.held.read(), self._rows
        is_tested = self._tested_by.held.read().testing if self._tested_by else None
        if self._explores:
            episode = select(situation.restart, agent.begin_episode(rows, rng), held.episode)
            held = held._replace(episode=episode)
        if self.tests:
            testing = rng.bernoulli([rows], self._test_share) & ~heatup
            testing = testing if is_tested is None else testing | is_tested
            held = held._replace(testing=select(situation.due, testing, held.testing))
        exploration = Exploration(rng.fork(), tf.identity(self.actions), held.episode)
        before = self.level.agent_state(situation.carry, situation.restart)

        def act() -> tuple[tf.Tensor, Nest, Nest]:
            if not self._explores:
                return *self._step(features, before, None), ()
            action, state = self._step(features, before, exploration)
            # An on-policy agent learns only from its own draws.
            if agent.rollout_steps is None:
                for learner in (x for x in self.level.learners if x.defines("guide")):
                    view = self.level.view(
                        situation.observation, situation.carry, situation.restart
                    )
                    place = view, situation.target, situation.achieved
                    action = learner.guide(*place, action, exploration.rng)
                    state = agent.with_action(state, action)
                if is_tested is not None:
                    best = self._step(features, before, None)
                    action, state = select(is_tested, best, (action, state))
                if self.level.parameters.initial_weights is None:
                    at_random = agent.spaces.random_actions(rows, exploration.rng, features.mask)
                    action = tf.where(heatup, at_random, action)
                    state = agent.with_action(state, action)
            seen = agent.with_state(features, before)
            return action, state, agent.annotate(seen, action, exploration.rng)

        if self.level.below is None:
            action, state, notes = act()
        else:  # on most steps no row needs a manager's network
            unused = (zeros(agent.spaces.action_spec, rows), before, held.annotations)
            action, state, notes = tf.cond(tf.reduce_any(situation.due), act, lambda: unused)
        self.held.write(held._replace(annotations=select(situation.due, notes, held.annotations)))
        self.actions.assign_add(tf.reduce_sum(as_count(situation.due)))
        return action, state

    def follow(
        self, output: tf.Tensor, features: Features, situation: Situation, *, rng: Rng
    ) -> tuple[tf.Tensor, Nest]:
        """As `choose`, but the action is the one that gives a recorded `output`."""
        agent, held = self.level.agent, self.held.read()
        action = tf.cast(self.level.output.inverse(output), agent.spaces.action_spec.dtype)
        state = before = self.level.agent_state(situation.carry, situation.restart)
        is_stored = agent.replay_window is None or agent.replay_window.stored_state
        if agent.learns and is_stored and tf.nest.flatten(before):
            state = agent.with_action(self._step(features, before, None)[1], action)
        if self._explores:
            notes = agent.annotate(agent.with_state(features, before), action, rng)
            self.held.write(
                held._replace(annotations=select(situation.due, notes, held.annotations))
            )
        return action, state

    def _step(
        self, features: Features, state: Nest, exploration: Exploration | None
    ) -> tuple[tf.Tensor, Nest]:
        agent = self.level.agent
        (action, state), wanted = agent.step(features, state, exploration), agent.spaces.action_spec
        if action.shape != (shape := (self._rows, *wanted.shape)):
            raise UsageError(
                f"{self.level.name}: {type(agent).__name__}.act gives the shape {action.shape}, "
                f"but {self._rows} rows of {agent.spaces.action} are {shape}."
            )
        return tf.cast(action, wanted.dtype), self.level.checked_state(state)
