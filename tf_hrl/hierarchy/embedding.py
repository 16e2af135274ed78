"""TEMP"""

from tf_hrl.hierarchy.level import LevelManager

embedded_anew = LevelManager.refreshed
