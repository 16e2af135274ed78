"""Tasks with stages or mixed actions, and controllers for Fetch, for the table `stages`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from tf_hrl.hierarchy import Controller

RECIPE = ("wood", "plank", "stone", "pickaxe", "gem")
# In no helpful order, and with two that lead nowhere.
CRAFTING_EVENTS = ["stone", "flower", "gem", "wood", "pickaxe", "mushroom", "plank"]
TOUR_EVENTS = ["third", "first", "second"]


class Crafting(gymnasium.Env):
    """A walk on a grid of 12 by 12 from a random cell, with a site for each event.

    A site of the recipe works only once the one before it has. The observation is just the
    position, so only the events tell how far the recipe has got. The gem pays 1 and ends it.
    """

    SITES = {  # noqa: RUF012
        (1, 2): "wood",
        (9, 9): "plank",
        (2, 10): "stone",
        (10, 1): "pickaxe",
        (5, 11): "gem",
        (6, 4): "flower",
        (0, 6): "mushroom",
    }
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self):
        self.observation_space, self.action_space = Box(0, 11, (2,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.stage = tuple(self.np_random.integers(12, size=2).tolist()), 0
        return np.float32(self.cell), {}

    def step(self, action):
        self.cell = tuple(
            min(max(x + dx, 0), 11) for x, dx in zip(self.cell, self.MOVES[action], strict=True)
        )
        info, site = dict.fromkeys(CRAFTING_EVENTS, False), self.SITES.get(self.cell)
        if site == RECIPE[self.stage] or (site and site not in RECIPE):
            info[site] = True
            self.stage += site in RECIPE
        done = self.stage == len(RECIPE)
        return np.float32(self.cell), float(done), done, False, info | {"is_success": done}


class Tour(gymnasium.Env):
    """A point with momentum has to touch three small discs in order, which pays 1 at the end.

    A disc's flag is on whenever the point is on it, whether or not it is that disc's turn.
    """

    DISCS = {"first": (-0.7, 0.6), "second": (0.7, -0.6), "third": (0.6, 0.7)}  # noqa: RUF012

    def __init__(self):
        self.observation_space, self.action_space = Box(-1, 1, (4,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-0.3, 0.3, 2), np.zeros(2)
        self.left = list(self.DISCS)
        return self.observe(), {}

    def step(self, action):
        self.velocity = 0.8 * self.velocity + 0.015 * action
        self.position = np.clip(self.position + self.velocity, -1, 1)
        x, y = self.position.tolist()
        info = {name: (x - a) ** 2 + (y - b) ** 2 < 0.12**2 for name, (a, b) in self.DISCS.items()}
        if info[self.left[0]]:
            self.left.pop(0)
        done = not self.left
        return self.observe(), float(done), done, False, info | {"is_success": done}

    def observe(self):
        return np.concatenate([self.position, self.velocity], dtype=np.float32)


class Platform(gymnasium.Env):
    """After the description of Masson, Ranchod and Konidaris (2016), with physics of our own.

    The agent runs, hops over an enemy or leaps over a gap, each by a distance that it chooses. An
    enemy paces each of the first two platforms. Touching one, or landing in a gap, ends the
    episode. The reward is the share of the whole way that a step gains, so the best return is 1.
    """

    PLATFORMS = ((0, 250), (475, 750), (985, 1035))
    REACHES = (30, 200, 320)  # of a run, a hop and a leap
    ENEMY_PACE, ENEMY_WIDTH = 15, 20

    def __init__(self):
        self.observation_space = Box(-1, 1035, (6,))
        self.action_space = Tuple((Discrete(3), Tuple([Box(0, x, (1,)) for x in self.REACHES])))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.platform = 0.0, 0
        self.enemies = [self.np_random.uniform(a + 120, b - 30) for a, b in self.PLATFORMS[:2]]
        self.headings = [-1, -1]
        return self.observe(), {}

    def step(self, action):
        kind, distances = action
        start, left = self.x, self.platform
        gap_before = self.enemies[left] - start
        self.x = min(start + float(distances[kind][0]), self.PLATFORMS[-1][1])
        self.move_enemies()
        under = [i for i, (a, b) in enumerate(self.PLATFORMS) if a <= self.x <= b]
        is_lost = not under or (under[0] > left and kind != 2)
        if kind != 1 and gap_before > 0:  # Only a hop is high enough to clear an enemy.
            is_lost |= self.x > self.enemies[left] - self.ENEMY_WIDTH
        if not is_lost:
            self.platform = under[0]
            is_lost = self.platform < 2 and self.is_touching()
        if is_lost:
            return self.observe(), 0.0, True, False, {"is_success": False}
        has_won = self.platform == 2
        self.x = self.PLATFORMS[-1][1] if has_won else self.x
        reward = (self.x - start) / self.PLATFORMS[-1][1]
        return self.observe(), reward, has_won, False, {"is_success": has_won}

    def is_touching(self):
        return abs(self.x - self.enemies[self.platform]) < self.ENEMY_WIDTH

    def move_enemies(self):
        for index, (low, high) in enumerate(self.PLATFORMS[:2]):
            self.enemies[index] += self.headings[index] * self.ENEMY_PACE + self.np_random.normal()
            if not low + 20 < self.enemies[index] < high - 20:
                self.headings[index] = 1 if self.enemies[index] < (low + high) / 2 else -1

    def observe(self):
        index = min(self.platform, 1)
        low, high = self.PLATFORMS[index]
        return np.float32([self.x, self.enemies[index], self.headings[index], low, high, index])


gymnasium.register("Crafting-v0", Crafting, max_episode_steps=200)
gymnasium.register("Tour-v0", Tour, max_episode_steps=200)
gymnasium.register("Platform-v0", Platform, max_episode_steps=200)


def gripper(observation):
    return observation["observation"][:3]


def opening(observation):
    return observation["observation"][9:11].sum()


def towards(observation, place):
    """Moves the gripper. Open fingers stay open, and others go on squeezing."""
    fingers = 1.0 if opening(observation) > 0.07 else -1.0
    return [*np.clip(15 * (place - gripper(observation)), -1, 1), fingers]


def to_object(observation, offset):
    return towards(observation, observation["achieved_goal"] + offset)


def is_at_object(observation, offset):
    return np.linalg.norm(observation["achieved_goal"] + offset - gripper(observation)) < 0.01


def to_goal(observation):
    return towards(observation, observation["desired_goal"])


def is_at_goal(observation):
    return np.linalg.norm(observation["desired_goal"] - gripper(observation)) < 0.01


FETCH_SKILLS = [
    Controller(to_object, until=is_at_object, arguments=Box(-0.05, 0.05, (3,)), max_steps=10),
    Controller(to_goal, until=is_at_goal, max_steps=10),
    Controller(lambda _: [0, 0, 0, 1], max_steps=2, name="open"),
    Controller(lambda _: [0, 0, 0, -1], max_steps=3, name="close"),
]
