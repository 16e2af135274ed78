"""Observation, reward and action filters: Keras layers that travel with the export."""

from tf_hrl.filters.action import ActionFilter, ActionRescale, BoxDiscretization
from tf_hrl.filters.image import FrameStack, Greyscale, Resize
from tf_hrl.filters.observation import (
    Categories,
    ObservationClipping,
    ObservationFilter,
    ObservationNormalization,
    ObservationRescale,
    ObservationSelection,
)
from tf_hrl.filters.reward import RewardClipping, RewardFilter, RewardNormalization, RewardRescale

__all__ = [
    "ActionFilter",
    "ActionRescale",
    "BoxDiscretization",
    "Categories",
    "FrameStack",
    "Greyscale",
    "ObservationClipping",
    "ObservationFilter",
    "ObservationNormalization",
    "ObservationRescale",
    "ObservationSelection",
    "Resize",
    "RewardClipping",
    "RewardFilter",
    "RewardNormalization",
    "RewardRescale",
]
