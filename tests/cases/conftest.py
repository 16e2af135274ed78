from contextlib import ExitStack, closing

import pytest

from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import TaskParameters


@pytest.fixture
def build():
    """Builds the graph of a case's preset, with further bindings."""

    def build(case, bindings, eager=False):
        env = f"EnvironmentParameters.env = {case.env!r}"
        plan = plan_config(read_config([case.preset], [env, *case.bindings, *bindings]))
        graph = graphs.enter_context(closing(Builder(plan).build(plan.root).graph_manager))
        return graph.create_graph(TaskParameters(eager=eager))

    with ExitStack() as graphs:
        yield build
