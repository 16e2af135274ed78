"""Running commands in tests, and reading what they leave."""

import subprocess
import sys
from pathlib import Path

from tf_hrl.cli.main import main
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.metrics import read_metrics

SCRIPTS = Path(__file__).parents[1] / "scripts"

# A run of a few steps, for tests of the folder rather than of learning. Use it with --eager.
TINY = """
train.graph_manager = @BasicRLGraphManager()
train.report = False
EnvironmentParameters.env = 'Pendulum-v1'
EnvironmentParameters.max_frames = 2
AgentParameters.agent = @TD3Agent
AgentParameters.memory_size = 100
TD3Agent.hidden_sizes = [4]
TD3Agent.batch_size = 2
ScheduleParameters.heatup_steps = 2
ScheduleParameters.improve_steps = 4
ScheduleParameters.steps_between_evaluation_periods = 2
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.log_every_steps = 2
"""


def command(*arguments):
    """Runs a command in this process and returns its exit status."""
    return main([str(argument) for argument in arguments])


def script(name, *arguments, cwd):
    """Runs a command in a new process."""
    line = [sys.executable, SCRIPTS / f"{name}.py", *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=600)


def files(folder):
    """Every file's bytes, by its path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def metrics(root):
    """A run's metric lines, times apart."""
    return [line | {"wall_seconds": None} for line in read_metrics(root / "metrics.jsonl")]


def weights(root, which="last"):
    """A run's weights as bytes, so that == means bit-identical."""
    arrays, _ = Checkpoints(root / "checkpoints").weights(which)
    return {name: array.tobytes() for name, array in arrays.items()}
