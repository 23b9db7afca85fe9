"""Tasks for reinforcement learning. Importing this registers them with Gymnasium, as `pliant/LiftCube-v0` and so on."""

from pliant.scenes.tasks.actions import Actuation, BodyVelocity, JointTargets, ToolPose
from pliant.scenes.tasks.arm import ArmTask
from pliant.scenes.tasks.carry_cup import CarryCup
from pliant.scenes.tasks.flip_in_hand import FlipInHand
from pliant.scenes.tasks.fold_cloth import FoldCloth
from pliant.scenes.tasks.gymnasium_envs import register
from pliant.scenes.tasks.lift_cube import LiftCube
from pliant.scenes.tasks.pour_water import PourWater
from pliant.scenes.tasks.roll_dough import RollDough
from pliant.scenes.tasks.route_cable import RouteCable
from pliant.scenes.tasks.scoop_sand import ScoopSand
from pliant.scenes.tasks.shape_dough import ShapeDough
from pliant.scenes.tasks.task import Task
from pliant.scenes.tasks.walk_on_sand import WalkOnSand

__all__ = ["ArmTask", "LiftCube", "PourWater", "ScoopSand", "ShapeDough", "Task", "register"]
__all__ += ["CarryCup", "FlipInHand", "FoldCloth", "RollDough", "RouteCable", "WalkOnSand"]
__all__ += ["Actuation", "BodyVelocity", "JointTargets", "ToolPose"]

_TASKS = LiftCube, ShapeDough, PourWater, ScoopSand, RollDough, FlipInHand, CarryCup, WalkOnSand, FoldCloth, RouteCable
for _task in _TASKS:
    register(f"pliant/{_task.__name__}-v0", _task)
