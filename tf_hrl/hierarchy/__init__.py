"""Levels, the directives that pass between them, relabellers and learners."""

from tf_hrl.envs.controllers import Controller
from tf_hrl.hierarchy.bonuses import CountBonus, StateCost
from tf_hrl.hierarchy.directives import DirectiveSpace, Move, OneHotDirectives
from tf_hrl.hierarchy.feature_goals import FeatureGoals
from tf_hrl.hierarchy.goals import GoalList, GoalSpace
from tf_hrl.hierarchy.learned_goals import LearnedGoalSpace
from tf_hrl.hierarchy.learned_skills import LearnedSkills
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.novelty import Novelty
from tf_hrl.hierarchy.objects import ObjectGoals
from tf_hrl.hierarchy.planning.level import Planner
from tf_hrl.hierarchy.policy import Policy
from tf_hrl.hierarchy.relabellers.base import Relabeller
from tf_hrl.hierarchy.relabellers.goals import AllGoals, HindsightGoals, RandomGoals, SampledGoals
from tf_hrl.hierarchy.relabellers.subgoals import (
    BoundedQ,
    HindsightActions,
    OffPolicyCorrection,
    SubgoalTesting,
)
from tf_hrl.hierarchy.relay import Relay
from tf_hrl.hierarchy.skill_level import Skills
from tf_hrl.hierarchy.skills import LevelSkill, Skill, TensorSkill
from tf_hrl.hierarchy.stall import Stall
from tf_hrl.hierarchy.subtasks import EventBonus, Subtasks
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window

__all__ = [
    "AllGoals",
    "BoundedQ",
    "Controller",
    "CountBonus",
    "DirectiveSpace",
    "EventBonus",
    "Experience",
    "FeatureGoals",
    "GoalList",
    "GoalSpace",
    "HindsightActions",
    "HindsightGoals",
    "LearnedGoalSpace",
    "LearnedSkills",
    "Learner",
    "Level",
    "LevelManager",
    "LevelSkill",
    "Move",
    "Novelty",
    "ObjectGoals",
    "OffPolicyCorrection",
    "OneHotDirectives",
    "Planner",
    "Policy",
    "RandomGoals",
    "Relabeller",
    "Relay",
    "SampledGoals",
    "Skill",
    "Skills",
    "Stall",
    "StateCost",
    "SubgoalTesting",
    "Subtasks",
    "TensorSkill",
    "Window",
]
