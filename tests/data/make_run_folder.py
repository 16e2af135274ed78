"""Writes run_format_N/, the tiny run that every later version must still open.

Run it when the format's version goes up, and keep the older folders.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tf_hrl.cli.main import main
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder

CONFIG = """
train.graph_manager = @HRLGraphManager()
train.report = False
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
HRLGraphManager.consecutive_steps_to_run_each_level = 2
EnvironmentParameters.env = 'Pendulum-v1'
EnvironmentParameters.max_frames = 4
AgentParameters.agent = @TD3Agent
AgentParameters.memory_size = 50
TD3Agent.hidden_sizes = [4]
TD3Agent.batch_size = 2
level_1/AgentParameters.in_action_space = @GoalSpace()
GoalSpace.indices = [0, 1]
ScheduleParameters.steps_between_evaluation_periods = 6
ScheduleParameters.evaluation_steps = 1
VisualizationParameters.log_every_steps = 4
VisualizationParameters.tensorboard = False
"""

if __name__ == "__main__":
    folder = RunFolder(Path(__file__).parent / f"run_format_{FORMAT_VERSION}")
    shutil.rmtree(folder.root, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "tiny.gin")
        config.write_text(CONFIG)
        flags = ["--gin_file", str(config), "--root_dir", str(folder.root), "--max_steps", "13"]
        if status := main(["train", *flags, "--device", "cpu", "--eager"]):
            sys.exit(status)
    for older in list(Checkpoints(folder.checkpoints).paths().values())[1:]:
        older.unlink()
    (folder.root / ".lock").unlink(missing_ok=True)
