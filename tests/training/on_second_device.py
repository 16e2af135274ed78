"""Trains on a second logical device, which must be made before TensorFlow starts. Prints JSON."""

import json

import tensorflow as tf

from tests.toys import Counter, Milestone, level
from tf_hrl.core.variables import named_variables
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import (
    EnvironmentParameters,
    HRLGraphManager,
    ScheduleParameters,
    TaskParameters,
)


def train(memory_on_host):
    made = []

    def note(create, **options):
        made.append(create(**options))
        return made[-1]

    below = level(
        "td3",
        in_action_space=Milestone(),
        input_filter=[ObservationNormalization()],
        memory_on_host=memory_on_host,
    )
    schedule = ScheduleParameters(2, 4, 4, 0 if memory_on_host else 1)
    env = EnvironmentParameters(Counter, max_frames=5)
    graph = HRLGraphManager([level("ppo"), below], env, schedule, None, [1, 2])
    with tf.variable_creator_scope(note):
        graph.create_graph(TaskParameters(device="cpu:1"))
    graph.improve()
    graph.set_state(graph.get_state())
    names = {id(x): name for name, x in named_variables(graph.collector).items()}
    return {
        "variables": len(made),
        "elsewhere": [names.get(id(x), x.name) for x in made if not x.device.endswith("CPU:1")],
        "updates": int(graph.collector.trainers["level_1"].updates.numpy()),
        "critics": graph.levels[1].agent.critics.weights.numpy().tolist(),
    }


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    print(json.dumps([train(False), train(True)]))
