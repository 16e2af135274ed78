"""Small gymnasium environments for these tests. Other processes import it, without TensorFlow."""

import os
import sys
import time
from contextlib import suppress

import gymnasium
import numpy as np
from gymnasium import spaces


class Wheel(gymnasium.Env):
    """Shows one of four places, and allows every action but that one, until step `length`."""

    observation_space = spaces.Box(0.0, 3.0, (1,))
    action_space = spaces.Discrete(4)

    def __init__(self, gives="info", length=3, masks=None):
        self.gives, self.length, self.masks, self.seeds = gives, length, masks or {}, []
        if gives == "method":
            self.action_masks = self.mask
        if gives == "entry":
            mask = spaces.Box(0, 1, (4,), np.int8)
            self.observation_space = spaces.Dict(place=self.observation_space, action_mask=mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.clock = 0
        return self.turn()

    def step(self, action):
        assert self.gives is None or action != self.place
        self.clock += 1
        observation, info = self.turn()
        return observation, 1.0, self.clock == self.length, False, info

    def mask(self):
        return self.masks.get(self.clock, np.int8(np.arange(4) != self.place))

    def turn(self):
        self.place = int(self.np_random.integers(4))
        observation = np.float32([self.place])
        if self.gives == "entry":
            observation = {"place": observation, "action_mask": self.mask()}
        has_mask = self.gives == "info" and self.mask() is not None
        return observation, {"action_mask": self.mask()} if has_mask else {}


class Cliff(gymnasium.Env):
    """Walks from 0 towards a goal at 2. At 3 it crashes, which only that step's info mentions."""

    point = spaces.Box(-9.0, 9.0, (1,), np.float64)
    observation_space = spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)
    action_space = spaces.Box(-3.0, 3.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.zeros(1)
        return self.observe(), {}

    def observe(self):
        return {"observation": self.x, "achieved_goal": self.x, "desired_goal": np.full(1, 2.0)}

    def step(self, action):
        self.x = self.x + action
        info = {"costs": {"fuel": 0.5}, "camera": np.zeros((20, 20)), "weather": "fine"}
        if self.x[0] >= 3:
            info |= {"crashed": True, "damage": 10}
        goals = self.observe()["achieved_goal"], self.observe()["desired_goal"]
        ended = self.x[0] >= 3 or self.x[0] == 2
        return self.observe(), self.compute_reward(*goals, info) - 0.25, ended, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        damage = info["damage"] if info.get("crashed") is True else 0
        return -abs(achieved_goal - desired_goal)[0] - info["costs"]["fuel"] - damage

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[0] == desired_goal[0]


class Exclusive(Wheel):
    """Holds a lock file, so that only one can be open on the machine."""

    def __init__(self, lock):
        super().__init__()
        self.lock = lock
        lock.touch(exist_ok=False)

    def close(self):
        self.lock.unlink()


class Fragile(Wheel):
    """Action 1 raises, 2 ends the process and 3 hangs."""

    def __init__(self):
        super().__init__(gives=None, length=99)
        self.process, self.has_tensorflow = os.getpid(), "tensorflow" in sys.modules

    def step(self, action):
        if self.seeds[-1:] in ([0], [1]):  # the seeds of a trial before training
            return super().step(action)
        if action == 1:
            raise KeyError("no such gear")
        if action == 2:
            os._exit(7)
        if action == 3:
            print("hanging", flush=True)
            time.sleep(600)
        return super().step(action)


class Doomed(Wheel):
    """The first copy to take a seventh step removes the file $FUSE, and ends its process."""

    def __init__(self):
        super().__init__(gives=None)
        self.steps = 0
        assert "tensorflow" not in sys.modules  # not even through a config's kwargs

    def step(self, action):
        self.steps += self.seeds[-1] > 1  # A trial before training has the seed 0 or 1.
        if self.steps == 7:
            with suppress(FileNotFoundError):
                os.remove(os.environ["FUSE"])
                os._exit(7)
        return super().step(action)


gymnasium.register("Doomed-v0", Doomed)
gymnasium.register("Fragile-v0", Fragile)
