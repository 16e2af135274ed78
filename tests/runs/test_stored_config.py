from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_settings
from tf_hrl.runs.stored_config import bounds_as_bindings, plan_to_resume, write_stored

THREE_LEVELS = """
train.graph_manager = @HRLGraphManager()
HRLGraphManager.agents_params = [@AgentParameters(), @AgentParameters(), @AgentParameters()]
level_1/AgentParameters.in_action_space = @shared/GoalSpace()
level_2/AgentParameters.in_action_space = @shared/GoalSpace()
shared/GoalSpace.indices = [2]
"""


def test_levels_that_share_a_scope_keep_their_own_estimated_bounds(tmp_path):
    folder, plan = RunFolder(tmp_path), plan_config(read_config([], [THREE_LEVELS]))
    builder = Builder(plan)
    graph = builder.build(plan.root).graph_manager
    graph.estimated_bounds = {"level_1": ([-4], [4]), "level_2": ([-1], [2])}
    graph.estimated_goals = {}
    bounds = bounds_as_bindings(graph, builder)
    folder.write_record({})
    write_stored(folder, plan, bounds)

    resumed = plan_to_resume(plan, folder, [binding.target for binding in bounds])
    for settings in (load_settings(tmp_path), Builder(resumed).build(resumed.root)):
        goals = [level.in_action_space for level in settings.graph_manager.agents_params[1:]]
        assert [(g.indices, g.low, g.high) for g in goals] == [([2], [-4], [4]), ([2], [-1], [2])]
