"""The bridge to tf-agents, in both directions. No other package imports tf_agents."""

from tf_hrl.tfagents.importing import import_tf_agents

import_tf_agents()

# ruff: noqa: E402
import gin

from tf_hrl.tfagents.conditions import ConditionObserver, with_conditions
from tf_hrl.tfagents.foreign_environment import to_gymnasium
from tf_hrl.tfagents.foreign_policy import PolicySkill, policy_level
from tf_hrl.tfagents.policy import to_tf_policy
from tf_hrl.tfagents.py_environment import to_py_environment
from tf_hrl.tfagents.tf_environment import to_tf_environment

__all__ = [
    "ConditionObserver",
    "PolicySkill",
    "policy_level",
    "to_gymnasium",
    "to_py_environment",
    "to_tf_environment",
    "to_tf_policy",
    "with_conditions",
]

# What a gin file can name once it says `import tf_hrl.tfagents`.
for _configurable in (PolicySkill, policy_level, to_gymnasium):
    gin.register(module=__name__)(_configurable)
