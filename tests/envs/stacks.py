"""Gymnasium wrappers of the kinds that users put around a time limit."""

import gymnasium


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
