"""Trains policies on tasks: PPO, and SHAC and SAPO, which use the simulation's gradients."""

from pliant.learning.episodes import evaluate
from pliant.learning.policy import Policy
from pliant.learning.training import Training

__all__ = ["Policy", "Training", "evaluate"]
