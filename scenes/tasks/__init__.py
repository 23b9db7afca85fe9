"""Tasks for reinforcement learning. Importing this registers them with Gymnasium, as `pliant/LiftCube-v0` and so on."""

from pliant.scenes.tasks.actions import Actuation, BodyVelocity, JointTargets, ToolPose
from pliant.scenes.tasks.arm import ArmTask
from pliant.scenes.tasks.gymnasium_envs import register
from pliant.scenes.tasks.lift_cube import LiftCube
from pliant.scenes.tasks.pour_water import PourWater
from pliant.scenes.tasks.scoop_sand import ScoopSand
from pliant.scenes.tasks.shape_dough import ShapeDough
from pliant.scenes.tasks.task import Task

__all__ = ["ArmTask", "LiftCube", "PourWater", "ScoopSand", "ShapeDough", "Task", "register"]
__all__ += ["Actuation", "BodyVelocity", "JointTargets", "ToolPose"]

for _task in (LiftCube, ShapeDough, PourWater, ScoopSand):
    register(f"pliant/{_task.__name__}-v0", _task)
