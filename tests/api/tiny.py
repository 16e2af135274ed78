"""Models of a few eager steps."""

import tf_hrl

SETTINGS = {
    "TaskParameters.eager": True,
    "EnvironmentParameters.max_frames": 3,
    "AgentParameters.memory_size": 100,
    "AgentParameters.updates_per_step": 0.25,
    "TD3Agent.hidden_sizes": [4],
    "TD3Agent.batch_size": 2,
    "ScheduleParameters.heatup_steps": 2,
    "ScheduleParameters.steps_between_evaluation_periods": 4,
    "EnvironmentEpisodes.num_steps": 1,
    "VisualizationParameters.log_every_steps": 4,
    "VisualizationParameters.tensorboard": False,
    "train.report": False,
}


def tiny(env=None, more=(), **options):
    return tf_hrl.Model("td3", env, settings=SETTINGS | dict(more), **options)


def bits(model):
    """All the state of training, as bytes."""
    return {name: array.tobytes() for name, array in model.graph.get_state().items()}


def weights_of(model):
    return {name: array.tobytes() for name, array in model.graph.get_weights().items()}


def lines(model):
    """Its metrics, times apart."""
    return [line | {"wall_seconds": None} for line in model.metrics]
