"""Gymnasium wrappers of the kinds that users put around a time limit."""

import gymnasium


class Skip(gymnasium.Wrapper):
    """Repeats each action."""

    def __init__(self, env, frames=4):
        super().__init__(env)
        self.frames = frames

    def step(self, action):
        total = 0.0
        for _ in range(self.frames):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class PayAtEnd(gymnasium.Wrapper):
    """Holds the rewards back until the episode's last step."""

    def reset(self, **kwargs):
        self.owed = 0.0
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed += reward
        paid = self.owed if terminated or truncated else 0.0
        return observation, paid, terminated, truncated, info


class SecondTry(gymnasium.Wrapper):
    """Overrules the first truncation, and starts the environment again."""

    def reset(self, **kwargs):
        self.has_retried = False
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and not terminated and not self.has_retried:
            self.has_retried, truncated = True, False
            observation, info = self.env.reset()
        return observation, reward, terminated, truncated, info


class LimitIsTerminal(gymnasium.Wrapper):
    """A task with a finite horizon."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, False, info


class FinedLimit(gymnasium.wrappers.TimeLimit):
    """A time limit that costs 100."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - 100.0 * truncated, terminated, truncated, info
