"""TEMP"""

from tf_hrl.hierarchy.directives import Steps

RandomRollout = Steps
