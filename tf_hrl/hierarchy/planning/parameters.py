"""TEMP"""

from tf_hrl.hierarchy.directives import LevelKind

Planner = LevelKind
