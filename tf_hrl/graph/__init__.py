"""The graph managers, which train a stack of levels on a schedule, and their parameters."""

from tf_hrl.core.steps import EnvironmentEpisodes, EnvironmentSteps, TrainingSteps
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.graph.graph_manager import Callback
from tf_hrl.graph.managers import BasicRLGraphManager, HRLGraphManager
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.training.parameters import (
    PresetValidationParameters,
    ScheduleParameters,
    TaskParameters,
    VisualizationParameters,
)

__all__ = [
    "AgentParameters",
    "BasicRLGraphManager",
    "Callback",
    "DatasetParameters",
    "EnvironmentEpisodes",
    "EnvironmentParameters",
    "EnvironmentSteps",
    "HRLGraphManager",
    "PresetValidationParameters",
    "ScheduleParameters",
    "TaskParameters",
    "TrainingSteps",
    "VisualizationParameters",
]
