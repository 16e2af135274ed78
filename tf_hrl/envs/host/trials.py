"""Plays a little before training, to see how an environment has to be read and if it can be."""

import copy
import difflib
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, entry_name, is_integer_box
from tf_hrl.envs import masks, origins
from tf_hrl.envs.host.inspection import declared_by, layers_around, layers_of, package_of
from tf_hrl.envs.host.simulators import Arrays, Reading, WrapperGroup
from tf_hrl.envs.info import describe_missing, loggable_keys
from tf_hrl.envs.making import SHARING_REMEDY, SharedSimulatorError

_MOST_STEPS, _STEPS_PER_EPISODE = 100, 10
_EPISODES_FOR_CONSTANTS = 8
_REPEATS = 8  # Noise passes for a pattern in so many plays less than once in 5,000 times.
_NAME_OF_A_MASK = re.compile(r"action_?masks?|(legal|valid|avail\w*)_(actions|moves)", re.I)
_SEED_IGNORED = (
    "Two resets with one seed gave different observations, so runs will not repeat, and resuming "
    "will restart episodes. Draw from self.np_random, after super().reset(seed=seed)."
)


class Findings(NamedTuple):
    """How the copies are to be read, and what to tell the user."""

    reading: Reading
    notes: list[str]
    first: Arrays  # an observation, if the trial saw one


class Trial:
    """Plays one copy with random allowed actions. On exit, the copy has its own state back.

    Attributes:
        seed: That of the first episode, or None if the copy may be seeded only once.
        seen: The latest observation.
        is_over: Whether the latest step ended the episode.
    """

    def __init__(self, group: WrapperGroup, row: int = 0) -> None:
        self._group, self._row, self.member = group, row, group.members[row]
        self._actions = copy.deepcopy(self.member.action_space)
        self.seed, self.is_over = None if group.reading.seed_once else 0, False
        self.seen: Arrays = {}

    def __enter__(self) -> "Trial":
        self._state = self._group.states[self._row].read()
        return self

    def __exit__(self, *_: object) -> None:
        self._group.states[self._row].write(self._state)

    def reset(self, episode: int = 0) -> Arrays:
        """Starts an episode. Its number decides its seed and its actions."""
        self._actions.seed(episode)
        self._group.states[self._row].write(self._state)
        self.seen = self._group.reset(self._row, None if self.seed is None else episode)
        self.is_over = False
        return self.seen

    def step(self) -> tuple[Arrays, float]:
        """Steps through all the wrappers, and gives the observation and the reward."""
        layout, mask = self._group.mask, None
        if layout is not None and layout.is_empty(mask := self.seen[layout.name])[0]:
            raise layout.empty_error(f"at step {self.member.clock} of an episode")
        action = np.asarray(masks.random_action(self._actions, mask))[None]
        wall, cpu = time.perf_counter(), time.thread_time()
        self.seen, [result] = self._group.step_each(np.array([self._row]), action)
        self._group.timings.append((time.perf_counter() - wall, time.thread_time() - cpu))
        self.is_over = bool(result[1] or result[2])
        return self.seen, float(result[0])


def find_out(group: WrapperGroup, reading: Reading) -> Findings:
    """Completes `reading` by trying the first copy, or refuses the environment."""
    notes: list[str] = []
    wants_mask = reading.version > 1 and not reading.ignore_action_mask
    group.read_as(reading._replace(origins=None))
    with Trial(group) as trial:
        if wants_mask:
            source, problem = find_mask(group, trial)
            if problem and reading.version > 2:
                raise UsageError(f"{problem} {masks.HOW_TO_IGNORE}")
            notes += [f"{problem} This run began without it, and goes on so."] if problem else []
            reading = reading._replace(mask_source=source)
            group.read_as(reading._replace(origins=None))
        if reading.version > 2:
            found = _sample_origins(group, trial)
            reading = reading._replace(origins=found) if reading.origins is None else reading
            notes += [] if group.description.is_known_code else _check_repeating(trial)
        if reading.log_info:
            trial.reset()
            trial.step()
            known = loggable_keys(trial.member.info)
            notes += [
                describe_missing(key, known, "a first step's info")
                + " It is logged only from steps that have it."
                for key in reading.log_info
                if key not in known
            ]
    return Findings(reading._replace(origins=reading.origins or {}), notes, trial.seen)


def find_mask(group: WrapperGroup, trial: Trial) -> tuple[str | None, str | None]:
    """Gives the source of the first mask that fits, or else what is wrong with those there are."""
    member, problems = trial.member, []
    actions, space = member.action_space, group.space
    if not (masks.choice_counts(actions) or is_integer_box(actions)):
        return None, None
    for source, mask in _masks_given(group, trial):
        try:
            if not masks.choice_counts(actions):
                raise UsageError(
                    f"The action mask in {source} cannot be obeyed, since the actions are a Box. "
                    "Declare them as Discrete or MultiDiscrete."
                )
            masks.MaskLayout(space, actions, source).read(mask)
            if group.reading.version > 2:
                _check_numbering(trial, source)
        except UsageError as error:
            problems.append(str(error))
        else:
            return source, None
    problems += [
        f"The environment has {place}, which is not read as an action mask. To have it obeyed, "
        "return a flag for each action from a method action_masks()."
        for place in _lookalikes(group)
    ]
    return None, next(iter(problems), None)


def check_events(group: WrapperGroup, keys: Sequence[str]) -> list[str]:
    """Refuses a flag that looks misspelt, and returns notes. One may be absent until it is true."""
    with Trial(group) as trial:
        trial.reset()
        trial.step()
        known = loggable_keys(trial.member.info)
    others, absent = [x for x in known if x not in keys], [x for x in keys if x not in known]
    for key in absent:
        for meant in difflib.get_close_matches(key, others, n=1, cutoff=0.8):
            raise UsageError(
                f"The event {key!r} is not in a step's info, which has {meant!r}. Correct the "
                "name, or have the info give the flag on every step."
            )
    if not absent:
        return []
    return [
        f"A first step's info has {known}, and not the events {absent}. Absent flags are false."
    ]


def check_independence(group: WrapperGroup) -> None:
    """Refuses copies of which one plays differently whenever another plays in between."""
    if group.rows < 2 or group.reading.seed_once:
        return
    with Trial(group) as first, Trial(group, 1) as second:

        def play(disturbed: bool) -> list[Any]:
            seen: list[Any] = [first.reset()]
            if disturbed:
                second.reset(1)
            while len(seen) < 4 and not first.is_over:
                if disturbed and not second.is_over:
                    second.step()
                seen.append(first.step())
            return seen

        alone = play(disturbed=False)
        for _ in range(_REPEATS):
            if _same(alone, play(disturbed=True)) or not _same(alone, play(disturbed=False)):
                return
    raise SharedSimulatorError(
        "One copy of the environment plays differently whenever another is stepped, so they share "
        f"a simulator, perhaps in a global variable. {SHARING_REMEDY}"
    )


def _same(first: Any, second: Any) -> bool:
    return data_equivalence(first, second, exact=True)


def _masks_given(group: WrapperGroup, trial: Trial) -> Iterator[tuple[str, Any]]:
    observation, member = trial.reset(), trial.member
    if parts := [observation[x] for x, at in group.leaves.items() if at.path[:1] == (ACTION_MASK,)]:
        yield masks.FROM_ENTRY, parts
    if callable(method := declared_by(member, "action_masks")):
        yield masks.FROM_METHOD, method()
    # Some give a mask only from `step`.
    if member.info.get(ACTION_MASK) is None and group.reading.version > 2:
        if parts or callable(method):  # Any action might be a barred one.
            return
        if not any(_lookalikes(group)):
            trial.step()
    if member.info.get(ACTION_MASK) is not None:
        yield masks.FROM_INFO, member.info[ACTION_MASK]


def _lookalikes(group: WrapperGroup) -> Iterator[str]:
    member = group.members[0]
    for leaf in group.leaves.values():
        if leaf.path and leaf.shape and _NAME_OF_A_MASK.fullmatch(str(leaf.path[-1])):
            yield f"the entry {entry_name(leaf.path)!r}"
    for key, value in member.info.items():
        if not (value is None or np.isscalar(value)) and _NAME_OF_A_MASK.fullmatch(str(key)):
            yield f"info[{key!r}]"
    for name in ("action_mask", "action_masks"):
        if declared_by(member, name) is not None:
            yield f"the attribute {name}"
    if masks.has_mask_entry(getattr(member.internal_env.unwrapped, "observation_space", None)):
        yield "an entry action_mask that its wrappers take away"


def _check_numbering(trial: Trial, source: str) -> None:
    """Refuses a wrapper that renumbers the actions and passes the mask on as it was."""
    layers = layers_of(trial.member)
    if source == masks.FROM_METHOD:
        layers, _ = layers_around(trial.member, "action_masks")
    elif source == masks.FROM_ENTRY:
        layers = [x for x in layers if masks.has_mask_entry(x.observation_space)][:-1]
    for layer in layers:
        if not isinstance(layer, gymnasium.ActionWrapper):
            continue
        if source != masks.FROM_METHOD and type(layer).step is not gymnasium.ActionWrapper.step:
            continue  # Its own step may well renumber the mask.
        actions = copy.deepcopy(layer.action_space)
        actions.seed(0)
        for action in (actions.sample() for _ in range(32)):
            # Asked many times, since sticky actions differ at random.
            if not any(np.array_equal(layer.action(action), action) for _ in range(32)):
                raise UsageError(
                    f"{type(layer).__name__} renumbers the actions, but not the mask in {source}. "
                    "Give it a method action_masks() in its own numbering."
                )


def _sample_origins(group: WrapperGroup, trial: Trial) -> dict[str, np.ndarray]:
    """Plays for as long as float32 is in doubt. It also shows if a left-out entry changes."""
    boxes = [name for name, leaf in group.leaves.items() if leaf.dtype == "float32"]
    for episode in range(1, _EPISODES_FOR_CONSTANTS if group.left_out else 0):
        trial.reset(episode)
    seen, rewards, endings = [trial.reset()], [], set()
    while True:
        observation, reward = trial.step()
        seen.append(observation)
        rewards.append(reward)
        samples = {name: np.concatenate([x[name] for x in seen]) for name in boxes}
        if len(rewards) == _MOST_STEPS or not origins.are_in_doubt(samples, np.array(rewards)):
            break
        endings |= {trial.member.clock} if trial.is_over else set()
        if trial.is_over or trial.member.clock == _STEPS_PER_EPISODE:
            seen.append(trial.reset(len(rewards)))
    found = origins.find_origins(samples)
    # Where episodes differ in length, the constant in the rewards is what counts most.
    if len(endings) < 2 and (origin := origins.find_reward_origin(np.array(rewards))):
        found[origins.REWARD] = np.array(origin)
    return found


def _check_repeating(trial: Trial) -> list[str]:
    """Repeats one step, to find an ignored seed or a wrapper with running statistics."""
    *around, simulator = layers_of(trial.member)
    names = [type(x).__name__ for x in around if package_of(type(x)) not in ("gymnasium", "tf_hrl")]
    if trial.seed is None:
        return []
    unseeded = [] if _same(trial.reset(), trial.reset()) else [_SEED_IGNORED]
    if not names:
        return unseeded

    def play() -> tuple[np.ndarray, float]:
        trial.reset()
        observation, reward = trial.step()
        return np.concatenate([np.ravel(x) for x in observation.values()], dtype=float), reward

    def settles(values: tuple[Any, ...]) -> bool:
        moves = np.abs(np.diff(np.reshape(values, (len(values), -1)), axis=0)).sum(axis=1)
        return bool((np.diff(moves) < 0).all())

    if _same(play(), play()):
        return unseeded
    observations, rewards = zip(*(play() for _ in range(_REPEATS)), strict=True)
    if not _same(*(copy.deepcopy(simulator.reset(seed=0)[0]) for _ in range(2))):
        return unseeded
    if settles(observations):
        raise UsageError(
            f"{' or '.join(names)} scales observations by statistics that it gathers, which "
            "evaluation and the export would lack. Remove it: the filter ObservationNormalization "
            "does the same work."
        )
    if settles(rewards):
        return [
            f"The reward of one and the same step changes as {' or '.join(names)} sees more. "
            "Returns are reported as that wrapper pays them. If it normalises rewards, remove it."
        ]
    return unseeded
