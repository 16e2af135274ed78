"""The settings of a planner."""

from dataclasses import dataclass

from tf_hrl.core.checks import check_choice, check_count, check_positive, check_range


@dataclass(frozen=True)
class Planner:
    """As a level's `planner`: the level hands down waypoints along a shortest path to its goal.

    Attributes:
        graph: 'lattice', 'landmarks', or 'auto' for a lattice if a goal has up to three numbers.
        max_nodes: The size of the graph. Whenever it fills up, its spacing grows.
        spacing: The first distance between nodes: in the goal's units on a lattice, and in turns of
            the level below between landmarks. By default it follows from that level's goal bounds.
        lookahead: The most edges between the present node and a waypoint.
        patience: After this many turns without progress the waypoint is the next node, and after
            as many again the edge to it has failed.
        exploration_share: The share of training episodes in which a planner at the top heads for
            rarely visited nodes, and not for the task's goal.
    """

    graph: str = "auto"
    max_nodes: int = 400
    spacing: float | None = None
    lookahead: int = 4
    patience: int = 3
    exploration_share: float = 0.7

    def __post_init__(self) -> None:
        check_choice("Planner.graph", self.graph, ("auto", "lattice", "landmarks"))
        for name, minimum in (("max_nodes", 16), ("lookahead", 1), ("patience", 1)):
            count = check_count(f"Planner.{name}", getattr(self, name), minimum)
            object.__setattr__(self, name, count)
        if self.spacing is not None:
            check_positive("Planner.spacing", self.spacing, 1e30)
        check_range("Planner.exploration_share", self.exploration_share, 0.0, 1.0)
