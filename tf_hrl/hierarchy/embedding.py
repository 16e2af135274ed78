"""Brings what memory holds of a learned space up to date, from the observations beside it."""

import tensorflow as tf

from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience


def embedded_anew(level: LevelManager, experience: Experience) -> Experience:
    """The batch under today's encoders. A goal stays as far ahead as it was when acting."""
    ends = experience.observation, experience.next_observation
    if level.embed:
        start, end = map(level.embed, ends)
        shift = start - experience.achieved if level.in_action_space.has_goal else 0.0
        experience = experience._replace(
            achieved=start, next_achieved=end, target=experience.target + shift
        )
    if level.embed_below and level.below and level.below.embed:
        start, end = map(level.embed_below, ends)
        segment = experience.below.segment
        if segment and segment.observation:
            views = {n: tf.reshape(x, [-1, *x.shape[2:]]) for n, x in segment.observation.items()}
            path = tf.reshape(level.below.embed(views), segment.achieved.shape)
            segment = segment._replace(achieved=path)
        run = experience.below._replace(achieved=start, next_achieved=end, segment=segment)
        experience = experience._replace(below=run)
    return experience
