"""Robot dynamics against MuJoCo (case A9), control, inverse kinematics, and the grasp."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
from mpm_rigid_bench import Grasp
from mpm_rigid_bench import scene as grasp_scene
from scenery import check, robot

import pliant
from pliant.engine.mechanisms.start_pose import least_miss
from pliant.engine.robot_files import robot_file

PANDAS = ["panda", "robots/franka_emika_panda/panda.xml", "robots/panda_description/urdf/panda.urdf"]


def alone(entity, **more):
    return pliant.Scene.from_dict({"entities": {"arm": entity}, **more})


def panda_path(request, name):
    return str(
        pliant.scenes.path("grasp").parent / "robots/panda.xml"
        if name == "panda"
        else request.getfixturevalue("data") / name
    )


def random_tree(seed):
    """Six bodies that branch. The shape of the tree is fixed, so that its kernels compile once."""
    random = np.random.default_rng(seed)

    def numbers(count, scale=1.0):
        return " ".join(map(str, random.normal(size=count) * scale))

    def body(name, kinds, inner=""):
        joints = "".join(
            f'<joint name="{name}{k}" type="{kind}" axis="{numbers(3)}" pos="{numbers(3, 0.1)}"'
            + ' armature="0.05" damping="0.2"'
            + ("/>" if kind == "ball" else f' ref="{numbers(1, 0.3)}" stiffness="1.5" springref="{numbers(1, 0.3)}"/>')
            for k, kind in enumerate(kinds)
        )
        mass = random.uniform(0.2, 2) if kinds or seed % 2 else 0  # a welded link may have inertia alone
        inertial = f'<inertial mass="{mass}" pos="{numbers(3, 0.1)}" quat="{numbers(4)}"'
        inertial += ' diaginertia="0.01 0.015 0.02"/>'
        return f'<body name="{name}" pos="{numbers(3, 0.2)}" quat="{numbers(4)}">{joints}{inertial}{inner}</body>'

    limbs = body("b", ["slide", "hinge"], body("c", [], body("d", ["hinge"]))) + body("e", ["ball"])
    return body("a", ["hinge"], limbs) + body("f", ["slide"])


def assert_matches_mujoco(sim, model, seed):
    arm, random, data = sim["arm"], np.random.default_rng(seed), mujoco.MjData(model)
    q, qd = random.uniform(-1, 1, (2, sim.n_envs, model.nv)) * np.array([0.5, 2])[:, None, None]
    arm.set_joint_positions(q)
    arm.set_joint_velocities(qd)
    for env in range(sim.n_envs):
        data.qpos[:], data.qvel[:] = model.qpos0, qd[env]
        data.qpos[model.jnt_qposadr[model.jnt_type > 1]] = 0  # not `ref`
        mujoco.mj_integratePos(model, data.qpos, q[env], 1)
        mujoco.mj_forward(model, data)
        mass = np.array(
            [(mujoco.mj_mulM(model, data, row := np.zeros(model.nv), unit), row)[1] for unit in np.eye(model.nv)]
        )
        check("A9 mass matrix, error", np.abs(arm.mass_matrix()[env].cpu().numpy() - mass).max(), 0, abs=1e-4)
        check("A9 bias force, error", np.abs(arm.bias_force()[env].cpu().numpy() - data.qfrc_bias).max(), 0, abs=1e-4)
        positions = [arm.link_pose(link)[0][env].cpu().numpy() for link in arm.link_names]
        check("A9 link positions, error [m]", np.abs(positions - data.xpos[1:]).max(), 0, abs=1e-5)
        for link in arm.link_names:
            orientation = arm.link_pose(link)[1][env].cpu().numpy()
            np.testing.assert_allclose(
                orientation * np.sign(orientation @ data.body(link).xquat), data.body(link).xquat, atol=1e-5
            )
            jacobian = np.zeros((6, model.nv))
            mujoco.mj_jacBody(model, data, jacobian[:3], jacobian[3:], data.body(link).id)
            np.testing.assert_allclose(arm.jacobian(link)[env].cpu(), jacobian, atol=1e-5)
    return data


@pytest.mark.parametrize("seed", range(8))
def test_a9_a_random_tree_matches_mujoco_at_once_and_over_time(tmp_path, seed):
    entity = robot(tmp_path, random_tree(seed))
    sim, model = alone(entity, dt=2e-3).build(3), mujoco.MjModel.from_xml_path(entity["model"])
    data = assert_matches_mujoco(sim, model, seed)
    sim.step(100)
    mujoco.mj_step(model, data, 100)
    np.testing.assert_allclose(sim["arm"].joint_velocities[-1].cpu(), data.qvel, atol=1e-3)


@pytest.mark.parametrize("name", PANDAS[:2])
def test_a9_the_panda_matches_mujoco(request, name):
    path = panda_path(request, name)
    assert_matches_mujoco(alone({"type": "robot", "model": path}).build(3), mujoco.MjModel.from_xml_path(path), 0)


def test_the_built_in_panda_is_the_real_one(data):
    arms = [alone({"type": "robot", "model": str(model)}).build()["arm"] for model in ("panda", data / PANDAS[1])]
    assert arms[0].joint_names == arms[1].joint_names and arms[0].link_names == arms[1].link_names
    for arm in arms:
        arm.set_joint_positions(np.linspace(-0.9, 0.03, 9))
    torch.testing.assert_close(arms[0].joint_limits, arms[1].joint_limits)
    torch.testing.assert_close(arms[0].mass_matrix(), arms[1].mass_matrix(), atol=1e-5, rtol=0)
    torch.testing.assert_close(*(arm.link_pose("right_finger")[0] for arm in arms), atol=1e-6, rtol=0)


def test_inverse_kinematics_reaches_any_reachable_pose_from_rest():
    arm = alone({"type": "robot", "model": "panda"}).build(200)["arm"]
    lower, upper = arm.joint_limits.T
    arm.set_joint_positions(
        lower + (upper - lower) * (0.1 + 0.8 * torch.rand(200, 9, generator=torch.manual_seed(0))).to(lower)
    )
    position, orientation = arm.link_pose("hand")
    for wanted in (orientation, None):
        arm.set_joint_positions(0.0)
        q = arm.inverse_kinematics("hand", position, wanted)
        assert (q >= lower).all() and (q <= upper).all()
        arm.set_joint_positions(q)
        assert (arm.link_pose("hand")[0] - position).norm(dim=1).max() < 1e-4
        assert wanted is None or (arm.link_pose("hand")[1] * wanted).sum(1).abs().min() > 1 - 1e-5
    assert arm.inverse_kinematics("hand", [5, 0, 0]).isfinite().all()


def test_a_start_out_of_reach_is_refused_when_the_scene_is_loaded():
    start = {"link": "hand", "position": [1.5, 1, 0.333]}
    with pytest.raises(pliant.InputError, match="arm.start.*out of reach, by at least 0.0[67]"):
        alone({"type": "robot", "model": "panda", "position": [0.5, 1, 0], "start": start})


@pytest.mark.parametrize("seed", range(4))
def test_no_start_that_a_link_can_reach_is_refused(tmp_path, seed):
    path = robot(tmp_path, random_tree(seed).replace('"slide"', '"slide" range="-0.7 0.4"'))["model"]
    mechanism, model = robot_file.read(Path(path)), mujoco.MjModel.from_xml_path(path)
    data, random = mujoco.MjData(model), np.random.default_rng(seed)
    links = [part for part in mechanism.parts if part.name]
    for _ in range(50):
        positions = np.where(
            model.jnt_limited, random.choice([-0.7, 0.4], model.njnt), random.uniform(-4, 4, model.njnt)
        )
        data.qpos[model.jnt_qposadr[model.jnt_type > 1]] = positions[model.jnt_type > 1]
        mujoco.mj_kinematics(model, data)
        assert max(least_miss(mechanism, link, data.body(link.name).xpos) for link in links) < 1e-9
    assert min(least_miss(mechanism, link, np.array([9.0, 0, 0])) for link in links) > 5


def test_a_coupled_joint_starts_with_its_leader():
    arm = alone({"type": "robot", "model": "panda", "joint_positions": {"finger_joint1": 0.03}}).build()["arm"]
    assert arm.joint_positions[0, 7:].tolist() == pytest.approx([0.03, 0.03])


@pytest.fixture
def slider(tmp_path):
    body = '<body name="b"><joint name="x" type="slide" axis="1 0 0" range="-1 0.5"/><geom size="0.1" mass="2"/></body>'
    return alone(robot(tmp_path, body)).build(4)


def test_each_control_mode_and_limit(slider):
    arm = slider["arm"]
    arm.set_gains(kp=800, kv=80, force_limit=[[1e3], [1e3], [1], [1e3]])
    arm.control(position=0.2, envs=[0])
    arm.control(velocity=-0.3, envs=[1])
    arm.control(position=0.5, envs=[2])
    arm.control(force=500.0, envs=[3])
    slider.step(200)
    assert arm.joint_positions[[0, 3], 0].tolist() == pytest.approx([0.2, 0.5], abs=2e-4)
    assert arm.joint_velocities[:, 0].tolist() == pytest.approx([0, -0.3, 0.5, 0], abs=1e-3)
    slider.reset()
    slider.step(5)
    assert not arm.joint_positions.any()


def test_a_stiff_servo_without_damping_stays_stable(slider):
    slider["arm"].set_gains(kp=1e7, kv=0)
    slider["arm"].control(position=0.1)
    slider.step(300)
    assert slider["arm"].joint_positions.abs().max() < 0.25


def test_a_target_without_a_gain_is_refused(slider):
    slider["arm"].control(position=0.1)
    with pytest.raises(pliant.InputError, match="'x'.*no kp"):
        slider.step()


def test_many_substeps_keep_a_pendulums_energy(tmp_path):
    pendulum = '<body name="b"><joint axis="0 1 0"/><geom size="0.02" pos="0.2 0 0" mass="1"/></body>'
    sim = alone(robot(tmp_path, pendulum), substeps=20).build()
    sim.step(2000)
    q, qd = float(sim["arm"].joint_positions), float(sim["arm"].joint_velocities)
    assert 0.5 * (0.04 + 0.4 * 0.02**2) * qd**2 - 9.81 * 0.2 * np.sin(q) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("name", [PANDAS[0], *(pytest.param(name, marks=pytest.mark.slow) for name in PANDAS[1:])])
def test_the_grasp_lifts_the_cube(request, name):
    grasp = Grasp(grasp_scene(robot=panda_path(request, name)).build(1))
    grasp.restart()
    for index in range(220):
        grasp.step(index)
    x, y, z = grasp.mean_position()
    print(f"{name}: {x:.4f}, {y:.4f}, {z:.4f}")
    assert abs(x - 0.645) < 0.01 and abs(y) < 0.003 and 0.055 < z < 0.080
    fingers = grasp.arm.joint_positions[0, 7:]
    assert abs(fingers[0] - fingers[1]) < 1e-4
    lift = sum(grasp.arm.contact_force(link)[0, 2] for link in grasp.arm.link_names)
    assert float(lift) == pytest.approx(-0.628, rel=0.15)
