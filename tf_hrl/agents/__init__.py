"""Learning algorithms. An agent does not know that hierarchies exist."""

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration
from tf_hrl.agents.cloning import BCAgent
from tf_hrl.agents.dqn import BootstrappedDQNAgent, DQNAgent
from tf_hrl.agents.hiql import HIQLAgent
from tf_hrl.agents.iql import IQLAgent
from tf_hrl.agents.multi_goal_dqn import MultiGoalDQNAgent
from tf_hrl.agents.ppo import PPOAgent
from tf_hrl.agents.random import RandomAgent
from tf_hrl.agents.recurrence import Recurrence
from tf_hrl.agents.sac import SACAgent
from tf_hrl.agents.td3 import TD3Agent

__all__ = [
    "Agent",
    "AgentSpaces",
    "BCAgent",
    "BootstrappedDQNAgent",
    "DQNAgent",
    "Exploration",
    "HIQLAgent",
    "IQLAgent",
    "MultiGoalDQNAgent",
    "PPOAgent",
    "RandomAgent",
    "Recurrence",
    "SACAgent",
    "TD3Agent",
]
