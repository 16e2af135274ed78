"""One level of a hierarchy."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration, ReplayWindow
from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import RowNoise
from tf_hrl.core.spaces import ACTION_MASK, DESIRED_GOAL, is_goal_dict
from tf_hrl.core.steps import EnvironmentSteps
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    clear,
    flatten_rows,
    select,
    spec,
    specs_of,
    zeros,
)
from tf_hrl.core.transitions import FeatureEntry, Features
from tf_hrl.core.variables import counter, named_variables
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.envs.events import EVENT_INPUTS
from tf_hrl.envs.factory import as_batch
from tf_hrl.envs.masks import choice_counts
from tf_hrl.filters.base import Filter
from tf_hrl.filters.output_pipeline import OutputPipeline, nearest_allowed
from tf_hrl.filters.pipelines import InputPipeline, default_filters, with_normalization
from tf_hrl.hierarchy.directives import DirectiveSpace, Embedder, desired_leaves
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.hierarchy.parameters import (
    AgentParameters,
    check_limit,
    check_n_step,
    check_type,
    naming_level,
    only_agent,
)
from tf_hrl.hierarchy.relabellers.base import Relabeller
from tf_hrl.hierarchy.task_goal import EnvironmentGoal, as_desired
from tf_hrl.hierarchy.weights import OPTIONAL_PARTS, load_weights_into, spaces_as_variables
from tf_hrl.memory.memory import Experience

_logger = logging.getLogger(__name__)
_SEEDS = 2**24  # An export holds its state in float32.


class Situation(NamedTuple):
    """What a level knows when it may have to act."""

    observation: Observation
    target: tf.Tensor
    achieved: tf.Tensor
    due: tf.Tensor  # the rows whose last action is complete; the others' choices are dropped
    new_turn: tf.Tensor
    restart: tf.Tensor  # the rows where the agent's own episode begins
    carry: Nest  # the state of its filters and its agent, or of its skills


class Choice(NamedTuple):
    """What a level chose."""

    view: Observation  # the observation as memory holds it
    action: Any  # the agent's own
    output: tf.Tensor  # for the level below, or the environment
    carry: Nest
    order: Nest = ()  # for the environment's controllers, as in its `Command`
    is_stuck: Nest = ()  # if the level below has preconditions: it was due, and none was met


class Carry(NamedTuple):
    """The carry of a level whose agent has state or may sample. Others carry just `filters`."""

    filters: Nest
    agent: Nest
    seed: Nest = ()  # of its next draws outside training


# It gives the agent's action and its next state.
Chooser = Callable[[Features, Situation], tuple[tf.Tensor, Nest]]


class LevelManager(Level):
    """Holds one agent and the thing below it, and looks like an environment to the level above.

    Another kind of level is a subclass that writes `build`, `choose` and `parts`. The `level_class`
    of its directive space, or of its planner, names it.

    Args:
        agents: The level's `AgentParameters`, alone or as the one entry of a list or dict.
        environment: The level below, or the real environment.
        real_environment: The one true environment. By default it is found below.
        steps_limit: The most actions of this level in one turn, or None for no limit.
        should_reset_agent_state_after_time_limit_passes: Whether each turn is an episode to the
            agent and its filters. It is set on every level but the top.
        name: How messages, logs and gin scopes name the level.
    """

    parameters: AgentParameters
    below: "LevelManager | None"
    carry_spec: Nest
    output_spec: tf.TensorSpec
    # The filters in force, defaults included, which a run's config records.
    input_filter: Sequence[Filter] = ()
    output_filter: Sequence[Filter] = ()
    samples: tf.Variable | None = None  # 1 or 0, unless its `acting` is 'greedy'

    def __init__(
        self,
        agents: AgentParameters | Sequence[AgentParameters] | Mapping[str, AgentParameters],
        environment: Any,
        real_environment: Any = None,
        steps_limit: EnvironmentSteps | int | None = 1,
        should_reset_agent_state_after_time_limit_passes: bool = False,
        name: str = "level_0",
    ) -> None:
        self.name, self.environment = name, environment
        self.below = environment if isinstance(environment, LevelManager) else None
        if real_environment is None:
            real_environment = self.below.real_environment if self.below else environment
        self.real_environment: BatchedEnvironment = as_batch(real_environment)
        self.is_top = not should_reset_agent_state_after_time_limit_passes
        self.relabellers: list[Relabeller] = []
        self.learners: list[Learner] = []
        self._trained_on: dict[str, tf.Variable] = {}
        with naming_level(name):
            self.parameters = _without_idle_relabellers(only_agent(agents), self.real_environment)
            self.steps_limit = check_limit(steps_limit)
            self.in_action_space = self.fit_directives()
            self.output_space = (self.below or self.real_environment).action_space
            self.build(self.output_space)
            for template in self.parameters.learners:
                check_type("Each of learners", template, Learner)
                self.add_learner(template.own_copy())
            self._embed, self._embed_below = self._follow_learned_spaces()
            if self.parameters.initial_weights is not None and self.agent is not None:
                load_weights_into(self, self.parameters.initial_weights, self.parameters.frozen)

    @property
    def action_space(self) -> Any:
        """What the level above may tell this one."""
        if self.in_action_space.space is None:
            raise UsageError(
                f"{self.name} accepts no directives, so no level can stand above it. Give it an "
                "in_action_space, such as a GoalSpace with `low` and `high`."
            )
        return self.in_action_space.space

    @property
    def learns(self) -> bool:
        return self.agent is not None and self.agent.learns and not self.parameters.frozen

    @property
    def moves_points(self) -> bool:
        goals = self.in_action_space
        is_trained = (
            isinstance(goals, Learner) and goals in self.learners and goals.updates_per_step
        )
        return bool(is_trained) and not self.parameters.frozen

    @property
    def scores_on_host(self) -> bool:
        """Whether its rewards come from a gymnasium environment's `compute_reward`."""
        return self.in_action_space.is_task_goal and not self.real_environment.in_graph

    def parts(self) -> dict[str, Any]:
        """Returns all that may hold variables, by the name under which it is saved."""
        return {
            "agent": self.agent,
            "input": self.input,
            "output": self.output,
            "goals": self.in_action_space,
            "relabellers": self.relabellers,
            "learners": self.learners,
            "trained_on": self._trained_on,
            "samples": self.samples,
        }

    @property
    def mask_name(self) -> str | None:
        """The name of what says which of this level's actions are allowed, if anything does."""
        if self.below is None:
            return self.real_environment.mask_name
        return ACTION_MASK if self.below.has_preconditions else None

    @property
    def has_preconditions(self) -> bool:
        """Whether `can_start` masks the level above."""
        return self.in_action_space.has_preconditions

    @property
    def has_endings(self) -> bool:
        """Whether its turns end by `is_done`, or by limits of their own."""
        return False

    def can_start(self, observation: Observation) -> tf.Tensor:
        """Returns which of its directives may be given: bool [B, directives]."""
        goals = self.in_action_space
        return goals.can_start(goals.read(observation, self.real_environment))

    def is_done(self, observation: Observation, target: tf.Tensor) -> tf.Tensor:
        """Returns where the directive in force says that the turn is over: bool [B]."""
        raise NotImplementedError

    def turn_limit(self, target: tf.Tensor) -> Any:
        """Returns the most actions that a turn under each row's target may have."""
        return self.steps_limit or tf.int64.max

    def mask(self, observation: Observation) -> tf.Tensor:
        """Returns which of its actions are allowed, if it has a `mask_name`: bool [B, n]."""
        if self.below is not None:
            return self.below.can_start(observation)
        return flatten_rows(observation[self.mask_name or ""]) != 0

    def variables(self) -> dict[str, tf.Variable]:
        # A part may refer to the environment or a lower level, which save their own.
        others, level = [named_variables(self.real_environment)], self
        while level.below is not None:
            level = level.below
            others.append(level.variables())
        foreign = {id(variable) for variables in others for variable in variables.values()}
        return {
            name: variable
            for name, variable in named_variables(self.parts()).items()
            if id(variable) not in foreign or not name.startswith(OPTIONAL_PARTS)
        }

    def achieved(self, observation: Observation) -> tf.Tensor:
        """Returns where a flat observation lies in this level's goal space."""
        goals = self.in_action_space
        return goals.achieved(goals.read(observation, self.real_environment))

    @property
    def view_spec(self) -> Nest:
        """The observation as memory holds it. A level without an agent stores none."""
        return {} if self.agent is None else self.input.view_spec

    @property
    def image_depths(self) -> dict[str, int]:
        """How many frames each image of a view stacks."""
        return {} if self.agent is None else self.input.image_depths

    @property
    def action_spec(self) -> tf.TensorSpec:
        """The action as memory holds it: the agent's own, or else the output."""
        return self.output_spec if self.agent is None else self.agent.spaces.action_spec

    def view(self, observation: Observation, carry: Nest, restart: tf.Tensor) -> Observation:
        """Returns what memory would hold of an observation."""
        if self.agent is None:
            return {}
        return self._view(observation, carry, restart)[0]

    def agent_state(self, carry: Nest, restart: tf.Tensor) -> Nest:
        """Returns the state with which the agent takes its next action."""
        return clear(restart, self._split(carry).agent)

    def features(self, view: Observation, target: tf.Tensor, achieved: tf.Tensor) -> Features:
        features = self.input.features(view, self.in_action_space.encode(target, achieved))
        if ACTION_MASK not in view:
            return features
        return features.with_mask(self.output.agent_mask(view[ACTION_MASK]))

    def choose(self, situation: Situation, chooser: Chooser | None = None) -> Choice:
        """Picks each row's action: the agent's best, or the one that training's `chooser` gives."""
        before, restart = situation.carry, situation.restart
        view, carry = self._view(situation.observation, before, restart)
        features = self.features(view, situation.target, situation.achieved)
        state, seed = self.agent_state(before, restart), self._split(before).seed
        if chooser:
            action, state = chooser(features, situation)
        elif self.samples is not None:
            noise: Any = RowNoise(seed, self.samples > 0)
            action, state = self.agent.step(features, state, Exploration(noise, tf.constant(0), ()))
            seed = (seed + 1) % _SEEDS
        else:
            action, state = self.agent.step(features, state, None)
        action = tf.cast(action, self.agent.spaces.action_spec.dtype)
        if isinstance(self.carry_spec, Carry):
            carry = Carry(carry, self.checked_state(state), seed)
        # Also for an agent that takes the mask, since a subclass's own `act` may ignore it.
        output = self.nearest_allowed(self.output(action), situation.observation)
        is_stuck: Nest = ()
        if self.below and self.mask_name:
            is_stuck = situation.due & ~tf.reduce_any(self.mask(situation.observation), axis=1)
        return Choice(view, action, output, carry, (), is_stuck)

    def nearest_allowed(self, output: tf.Tensor, observation: Observation) -> tf.Tensor:
        """Moves each choice of an output that the mask bars to the nearest allowed value."""
        is_old = self.below is None and self.real_environment.parameters.reading_version < 3
        if self.mask_name is None or is_old:
            return output
        return nearest_allowed(self.output_space, output, self.mask(observation))

    def read_step(self, step: EnvStep) -> EnvStep:
        """Sees each real step of training, and returns it as this level should remember it."""
        return self.in_action_space.read_step(step)

    def refreshed(self, experience: Experience) -> Experience:
        """Returns a batch under today's encoders. A goal stays as far ahead as when acting."""
        ends = experience.observation, experience.next_observation
        if self._embed:
            start, end = map(self._embed, ends)
            shift = start - experience.achieved if self.in_action_space.has_goal else 0.0
            experience = experience._replace(
                achieved=start, next_achieved=end, target=experience.target + shift
            )
        if self._embed_below and self.below and self.below._embed:
            start, end = map(self._embed_below, ends)
            segment = experience.below.segment
            if segment and segment.observation:
                views = {
                    n: tf.reshape(x, [-1, *x.shape[2:]]) for n, x in segment.observation.items()
                }
                path = tf.reshape(self.below._embed(views), segment.achieved.shape)
                segment = segment._replace(achieved=path)
            turn = experience.below._replace(achieved=start, next_achieved=end, segment=segment)
            experience = experience._replace(below=turn)
        return experience

    def with_target(self, experience: Experience, target: tf.Tensor, mask: tf.Tensor) -> Experience:
        changed = experience._replace(target=target)
        if self.in_action_space.is_task_goal:
            desired = self.input.view_of_goal(as_desired(target, self.real_environment))
            changed = changed._replace(
                observation=experience.observation | desired,
                next_observation=experience.next_observation | desired,
            )
        return select(mask, changed, experience)

    def checked_state(self, state: Nest) -> Nest:
        """Returns what the agent's `step` gave as its state, nested as its `state_spec` is."""
        given, wanted = specs_of(state), self._split(self.carry_spec).agent
        if tf.nest.flatten(given) != tf.nest.flatten(wanted):
            raise UsageError(
                f"{self.name}: {type(self.agent).__name__}.step gives a state of {given} for each "
                f"row, but its state_spec is {wanted}."
            )
        return tf.nest.pack_sequence_as(wanted, tf.nest.flatten(state))

    def fit_directives(self) -> DirectiveSpace:
        """Returns the directives that the level accepts, fitted to the environment."""
        env, given = self.real_environment, self.parameters.in_action_space
        if given is not None:
            check_type("in_action_space", given, DirectiveSpace)
            return given.fitted(env)
        for relabeller in self.parameters.relabellers:
            if relabeller.changes_goals and is_goal_dict(env.observation_space):
                if env.declared("compute_reward") is None:
                    raise UsageError(
                        f"{type(relabeller).__name__} needs the environment's compute_reward. "
                        "Add it, or give this level a GoalSpace as its in_action_space."
                    )
                return EnvironmentGoal(env)
        return DirectiveSpace()

    def build(self, action_space: Any) -> None:
        """Makes what acts in `action_space`, and sets `carry_spec` and `output_spec`."""
        self._build_filters(action_space)
        for template in self.parameters.relabellers:
            self.relabellers.append(template.own_copy())
            self.relabellers[-1].build(self)
        self._build_agent()
        seed: Nest = ()
        if (acting := self.parameters.acting) != "greedy":
            if "sampling" in self.agent.supports:
                self.samples, seed = counter(), spec(dtype=tf.int64)
                self.samples.assign(1)
            elif acting == "sampled":
                raise UsageError(
                    f"{type(self.agent).__name__} has no policy to sample. Use PPOAgent or "
                    "SACAgent, or leave AgentParameters.acting out."
                )
        if tf.nest.flatten((self.agent.state_spec, seed)):
            self.carry_spec = Carry(self.carry_spec, self.agent.state_spec, seed)

    def add_learner(self, learner: Learner) -> None:
        """Builds a learner that is the level's own copy, and has it trained with the level."""
        kind = type(learner).__name__
        if self.agent is None and (learner.defines("rescore") or learner.defines("bonus")):
            raise UsageError(f"{kind} rescores an agent's batches, and this level has no agent.")
        if learner.defines("guide") and (self.agent is None or self.agent.rollout_steps):
            raise UsageError(f"{kind} changes an agent's actions, so it needs an off-policy agent.")
        if learner.needs_below and (self.below is None or self.below.steps_limit is None):
            raise UsageError(f"{kind} needs a level below this one, with a step limit.")
        has_state = learner.defines("note") or learner.defines("gives_up")
        if has_state and any(x.name == learner.name for x in self.learners):
            raise UsageError(
                f"Two learners are named {learner.name!r}, and would share their state. Keep one, "
                "or make the other a subclass with a name of its own."
            )
        learner.build(self)
        check_count(f"{kind}.window_length", learner.window_length)
        check_count(f"{kind}.batch_size", learner.batch_size)
        check_range(f"{kind}.updates_per_step", learner.updates_per_step, 0.0, 1e6)
        self.learners.append(learner)

    def _view(self, observation: Observation, carry: Nest, restart: tf.Tensor) -> tuple[Any, Nest]:
        if self.below and self.mask_name:
            observation = observation | {ACTION_MASK: self.mask(observation)}
        return self.input.view(observation, self._split(carry).filters, restart)

    def _split(self, carry: Nest) -> Carry:
        return carry if isinstance(self.carry_spec, Carry) else Carry(carry, ())

    def _follow_learned_spaces(self) -> tuple[Embedder | None, Embedder | None]:
        """Returns what places a stored view in a learned space: its own, and the one below."""
        goals, own = self.in_action_space, None
        if isinstance(goals, Learner) and self.parameters.in_action_space is not None:
            self.add_learner(goals)
            own = goals.embedder(self.input)
        replays_turns = self.agent and any(learner.needs_below for learner in self.learners)
        if self.below and (
            self.relabellers or (replays_turns and self.parameters.reading_version > 2)
        ):
            return own, self.below.in_action_space.embedder(self.input)
        return own, None

    def _build_filters(self, action_space: Any) -> None:
        env, parameters = self.real_environment, self.parameters
        version = parameters.reading_version
        inputs, outputs = parameters.input_filter, parameters.output_filter
        if inputs is None:
            learns = getattr(parameters.agent, "learns", True)
            inputs = env.declared("default_input_filter", default_filters(version, learns))
        if env.wants_normalization:
            inputs = with_normalization(inputs)
        if outputs is None:
            outputs = [] if self.below else env.declared("default_output_filter", [])
        self.input_filter, self.output_filter = inputs, outputs
        # A level with directives of its own does not see the task's goal.
        goal = desired_leaves(env) if version > 1 else [DESIRED_GOAL]
        hidden = (
            [*goal, *self.in_action_space.hidden] if parameters.in_action_space is not None else []
        )
        # Only at the bottom does one transition move a stack of frames on by one.
        frames = 1 if self.below else env.stacked_frames
        self.input = InputPipeline(
            env.observation_space,
            inputs,
            hidden,
            version,
            parameters.share_goal_statistics,
            frames,
            centred=env.origins,
            beside={x: y.shape[0] for x, y in env.observation_spec.items() if x in EVENT_INPUTS},
        )
        self.output = OutputPipeline(
            action_space, outputs, version, self.mask_name is not None, is_bottom=self.below is None
        )
        if not isinstance(parameters.strength, str) and parameters.strength < 1:
            self.output.weaken(parameters.strength)
        self.output_spec = self.output.spec
        self.carry_spec = self.input.state_spec

    def _build_agent(self) -> None:
        make_agent = self.parameters.agent
        if not callable(make_agent):
            raise UsageError(
                f"AgentParameters.agent must be an agent class such as @TD3Agent, without (), "
                f"not {make_agent!r}."
            )
        goal = zeros(spec(self.in_action_space.size), 1)
        if self.parameters.in_action_space is not None:
            _ = self.action_space  # refuses a goal space without bounds
        observation = specs_of(self.features(zeros(self.input.view_spec, 1), goal, goal))
        values = next((r.value_range for r in self.relabellers if r.value_range), ValueRange())
        output, entries = self.output, self._feature_entries(goal)
        offered = AgentSpaces(observation, output.agent_space, values, output.choices)
        self.agent = make_agent(replace(offered, entries=entries, horizon=self._horizon()))
        check_type("What AgentParameters.agent makes", self.agent, Agent)
        is_bounded = values != ValueRange() and self.parameters.reading_version > 2
        if is_bounded or self.agent.needs_reward_units:
            self.input.keep_reward_units()
        self.agent.name = self.name.replace("level", "agent")
        self._fit_actions()
        if self.parameters.reading_version > 2:
            self._trained_on = spaces_as_variables(self)
        window = self.agent.replay_window or ReplayWindow()
        if self.learns and max(self.parameters.n_step, window.n_step) > 1:
            check_n_step(self.agent, self.relabellers)
        if self.relabellers and self.learns and self.agent.rollout_steps is not None:
            raise UsageError(
                f"{type(self.relabellers[0]).__name__} needs an off-policy learner, and "
                f"{type(self.agent).__name__} is on-policy. Set this level's relabellers to [], or "
                "use TD3Agent, SACAgent or a DQN."
            )

    def _horizon(self) -> int:
        if not self.is_top and self.steps_limit:
            return self.steps_limit
        actions, level = float(episode_length(self.real_environment)), self
        while level.below is not None:
            level = level.below
            actions /= level.steps_limit or 1
        return max(round(actions), 2)

    def _feature_entries(self, goal: tf.Tensor) -> tuple[FeatureEntry, ...]:
        relabels = any(relabeller.changes_goals for relabeller in self.relabellers)
        is_observed = relabels and self.in_action_space.is_task_goal
        goals = desired_leaves(self.real_environment) if is_observed else {}
        entries = [
            entry._replace(is_relabelled=name in goals)
            for name, entry in self.input.feature_entries.items()
        ]
        if width := sum(x.shape[1] for x in self.in_action_space.encode(goal, goal)):
            entries.append(
                FeatureEntry("directive", (width,), is_directive=True, is_relabelled=relabels)
            )
        return tuple(entries)

    def _fit_actions(self) -> None:
        """Joins the agent to the form of action that it has chosen, and to the mask."""
        agent, kind = self.agent, type(self.agent).__name__
        self.output.end_in(agent.spaces.action)
        if "mixed" not in agent.supports:
            agent.refuse_mixed_actions()
        if agent.spaces.is_multi_discrete and "multi_discrete" not in agent.supports:
            raise UsageError(
                f"{self.environment.action_space} has too many combinations for one index, and "
                f"{kind} does not list 'multi_discrete' in its `supports`. Use PPOAgent or a DQN, "
                "or have it choose for each element."
            )
        if self.mask_name is None:
            return
        if "mask" in agent.supports and not self.output.mask_obstacles():
            self.input.carry_mask(self.mask_name, sum(choice_counts(self.output_space)))
            agent.spaces = replace(agent.spaces, is_masked=True)
            return
        is_old = self.real_environment.parameters.reading_version < 3
        result = (
            "is played, as when this run began" if is_old else "becomes the nearest allowed one"
        )
        _logger.warning(
            f"{self.name}: The action mask does not reach {kind}, so a barred action {result}. An "
            "agent picks among the allowed ones if it lists 'mask' in its `supports`, and no "
            "output filter drops actions."
        )


def episode_length(env: BatchedEnvironment) -> int:
    """Returns what settings of 'auto' take an episode's length to be."""
    return env.max_frames or 1000


def _without_idle_relabellers(
    parameters: AgentParameters, env: BatchedEnvironment
) -> AgentParameters:
    for relabeller in parameters.relabellers:
        check_type("Each of relabellers", relabeller, Relabeller)
    used = [x for x in parameters.relabellers if x.applies(parameters.in_action_space, env)]
    if len(used) == len(parameters.relabellers):
        return parameters
    return replace(parameters, relabellers=used)
