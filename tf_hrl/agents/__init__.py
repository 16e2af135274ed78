"""Learning algorithms, and all that one of your own is made from."""

from tf_hrl.agents import targets
from tf_hrl.agents.agent import Agent, AgentSpaces, Discount, Exploration, ReplayWindow
from tf_hrl.agents.chunks import ActionChunks
from tf_hrl.agents.cloning import BCAgent
from tf_hrl.agents.configured import (
    ConfiguredAgent,
    Count,
    Positive,
    PositiveShare,
    Range,
    Rate,
    Share,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.dqn import BootstrappedDQNAgent, DQNAgent
from tf_hrl.agents.encoders import Encoders, Recurrence
from tf_hrl.agents.flow import FlowBCAgent, FlowQAgent
from tf_hrl.agents.hiql import HIQLAgent
from tf_hrl.agents.iql import IQLAgent
from tf_hrl.agents.multi_goal_dqn import MultiGoalDQNAgent
from tf_hrl.agents.pdqn import PDQNAgent
from tf_hrl.agents.ppo import PPOAgent
from tf_hrl.agents.random import RandomAgent
from tf_hrl.agents.sac import SACAgent
from tf_hrl.agents.td3 import TD3Agent
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.transitions import Features, History, ManagerValues, Rollout, Transition

__all__ = [
    "ActionChunks",
    "Agent",
    "AgentSpaces",
    "BCAgent",
    "BootstrappedDQNAgent",
    "ConfiguredAgent",
    "Count",
    "DQNAgent",
    "Discount",
    "Encoders",
    "Exploration",
    "Features",
    "FlowBCAgent",
    "FlowQAgent",
    "HIQLAgent",
    "History",
    "IQLAgent",
    "ManagerValues",
    "MultiGoalDQNAgent",
    "PDQNAgent",
    "PPOAgent",
    "Positive",
    "PositiveShare",
    "RandomAgent",
    "Range",
    "Rate",
    "Recurrence",
    "ReplayWindow",
    "Rng",
    "Rollout",
    "SACAgent",
    "Schedule",
    "Share",
    "TD3Agent",
    "Transition",
    "UsageError",
    "Weight",
    "Widths",
    "check_count",
    "current",
    "settings",
    "targets",
]
