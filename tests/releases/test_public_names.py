"""What releases must keep. Adding a name here makes a promise; removing one breaks it."""

import importlib
import re
from pathlib import Path

import pydantic
import pytest
from scenery import NEEDS_RSL

import pliant
from pliant.engine.entities.cloth import Cable, Cloth
from pliant.engine.entities.rigid_bodies import RigidBody
from pliant.engine.entities.robots import Robot
from pliant.engine.entities.soft_bodies import Emitter, SoftBody

MODULES = {
    "": "Camera InputError Recorder Recording Scene Simulation SimulationError State init materials scenes specs",
    ".specs": """Actuate Atoms Box Capsule Command Control Cylinder Domain Emitter ExternalForce Gains Heightfield Mesh
        Move Pin Plane Ranges Reach Rigid Robot Sink Soft Sphere Wave ForceTorque HeightScan Imu Rays Touch Cable
        Cloth Points Sheet""",
    ".materials": """PRESETS Corotated Deformation Elastic Liquid Material Muscle MuscleGroup NeoHookean Sand Snow
        VonMises evaluate listing register registry Fabric Rod""",
    ".materials.maths": "IDENTITY clamp cos determinant exp gradient log maximum minimum norm sin sqrt where",
    ".scenes": "describe load names path",
    ".scenes.tasks": """ArmTask LiftCube PourWater ScoopSand ShapeDough Task register Actuation BodyVelocity
        JointTargets ToolPose CarryCup FlipInHand FoldCloth RollDough RouteCable WalkOnSand""",
    ".learning": "Policy Training evaluate",
    ".scenes.tasks.losses": "chamfer earth_mover",
    ".scenes.tasks.distributed": "Shard join",
    ".scenes.tasks.rsl": "RslEnv Runner",
    ".scenes.tasks.sb3": "Sb3Env",
    ".solvers.linalg": "Result SolveError Status right_divide solve",
    ".solvers.molecular.elastic_network": """Modes Nodes asymmetry covariance dci dfi hessian modes msf percentile
        perturbation read_nodes springs""",
    ".solvers.molecular.neighbors": "Neighbors find_neighbors",
    ".solvers.molecular.nonbonded": "Clash Contacts Restraints read relax",
    ".solvers.molecular.structure": "Structure read_structure",
    ".solvers.molecular.three_body": """Basis Dynamics DynamicsState Evaluator Frames Potential Prediction Result
        configure_fit configure_training features fit make_basis predict read_xyz train write_xyz""",
}
SOFT = """active carried center_of_mass masses material n_particles positions set_activation set_material set_positions
    set_variant variant set_velocities spacing stress surface velocities"""
PLACED = (
    "angular_velocity contact_force contact_torque orientation position set_friction set_pose set_velocity velocity"
)
MEMBERS = {
    pliant.Scene: "build folder from_dict load steps to_dict",
    pliant.Simulation: """check detach device failed info render reset restore save seed set_gravity step substeps time
        segment sense sensor_names""",
    SoftBody: SOFT,
    Emitter: f"{SOFT} full set_emitting set_nozzle",
    Cloth: f"{SOFT} faces thickness",
    Cable: f"{SOFT} directors radius segments",
    RigidBody: f"{PLACED} mass masses scales set_external_force set_mass set_scale",
    Robot: f"""{PLACED} bias_force control inverse_kinematics jacobian joint_limits joint_names joint_positions
        joint_velocities link_mass link_names link_pose link_velocity mass_matrix set_gains set_joint_positions
        set_joint_velocities set_mass actuate actuator_activations actuator_forces actuator_names set_external_force
        site_names""",
}


@pytest.mark.parametrize("suffix", [pytest.param(s, marks=NEEDS_RSL if s.endswith("rsl") else ()) for s in MODULES])
def test_a_module_exports_exactly_its_names(suffix):
    module = importlib.import_module(f"pliant{suffix}")
    assert sorted(module.__all__) == sorted(MODULES[suffix].split())
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize("kind", MEMBERS)
def test_a_class_has_exactly_its_members_and_the_manual_lists_them(kind):
    members = {name for name in dir(kind) if name[0] != "_" and not name.startswith("model_")}
    members -= set(dir(pydantic.BaseModel))
    assert members == set(MEMBERS[kind].split())
    pages = [Path(__file__).parents[2] / "docs" / name for name in ("python.md", "cloth.md")]
    manual = " ".join(page.read_text(encoding="utf-8") for page in pages)
    assert not members - set(re.findall(r"`(?:Scene\.)?(\w+)", manual))
