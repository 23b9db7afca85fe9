"""Robots on robots, floating bases, keyframes, sites, coupled joints and external forces."""

import mujoco
import numpy as np
import pytest
import torch
from gradient_cases import compare
from mechanism_cases import NO_CONTACT, actuators, arm, bar, fixed
from scenery import G, box, check, rigid, robot, scene, series, soft

import pliant

AXES = ['axis="0 0 1" range="-3 3"', 'axis="0 1 0" range="-2 2"']
WRIST = '<site name="wrist" pos="0.2 0.01 0.02" euler="0.3 0.2 1"/>'
KEY = '<keyframe><key name="home" qpos="0.1 -0.4 0.8" qvel="0 0 0.5" ctrl="0.3"/></keyframe>'
TIP = [0.2 * np.cos(0.3), -0.2 * np.sin(0.3), 0]
SERVO = actuators('position name="swing" joint="a0" kp="20" kv="2" ctrlrange="-0.5 0.5"')


def build(entities, n_envs=1, requires_grad=False, **more):
    return pliant.Scene.from_dict({"entities": entities, **more}).build(n_envs, requires_grad)


@pytest.fixture
def pair(tmp_path):
    """An arm of three joints, and a finger on its wrist."""
    bodies = arm("a", AXES, bar("a2", WRIST, "0.2 0 0", joint=AXES[1]))
    finger = f'<body name="palm" pos="0 0 0.01"><geom size="0.02"/>{bar("f", to="0.05 0 0")}</body>'
    return {
        "arm": robot(tmp_path, bodies, NO_CONTACT + SERVO + KEY, keyframe="home"),
        "hand": robot(tmp_path, finger, NO_CONTACT, attach="arm.wrist"),
    }


def test_an_attached_robot_starts_at_a_keyframe_and_moves_as_in_mujoco(pair):
    spec, hand = (mujoco.MjSpec.from_file(pair[name]["model"]) for name in ("arm", "hand"))
    spec.attach(hand, prefix="hand/", site="wrist")
    model = spec.compile()
    model.opt.timestep, model.opt.integrator = 1e-3, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data, 200)
    mujoco.mj_forward(model, data)
    sim = build(pair, dt=1e-3)
    sim.step(200)
    assert (sim["arm"].joint_names, sim["hand"].joint_names) == (["a0", "a1", "a2"], ["f"])
    found = torch.cat([sim[name].joint_positions[0] for name in pair])
    np.testing.assert_allclose(found.cpu(), data.qpos, atol=1e-4)
    np.testing.assert_allclose(sim["hand"].link_pose("f_tip")[0][0].cpu(), data.site("hand/f_tip").xpos, atol=1e-4)
    jacobian, turn = np.zeros((6, 4)), np.zeros(4)
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], model.site("wrist").id)
    mujoco.mju_mat2Quat(turn, data.site("wrist").xmat)
    np.testing.assert_allclose(sim["arm"].jacobian("wrist")[0].cpu(), jacobian[:, :3], atol=1e-4)
    assert abs(sim["arm"].link_pose("wrist")[1][0].cpu().numpy() @ turn) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("frame", ["wrist", "hand.f_tip", "tool"])
def test_inverse_kinematics_reaches_with_a_site_or_a_tool(pair, frame):
    sim = build(pair | {"tool": rigid(box(0.01), [0, 0, 0.05], attach="hand.palm")}, 2)
    targets = torch.tensor([[0.4, 0.1, 0.2], [0.3, -0.35, -0.1]], device=sim.device)
    sim["arm"].set_joint_positions(sim["arm"].inverse_kinematics(frame, targets))
    torch.testing.assert_close(sim["arm"].link_pose(frame)[0], targets, atol=2e-4, rtol=0)
    assert not sim["hand"].joint_positions.any()


@pytest.mark.parametrize("moved", [{"joint_positions": {"a0": -0.3}}, {"start": {"link": "a0_tip", "position": TIP}}])
def test_a_keyframes_servo_goes_along_with_a_joint_that_the_scene_moves(pair, moved):
    sim = build(pair | {"arm": pair["arm"] | moved}, dt=1e-3)
    sim.reset()
    sim.step(1500)
    check("the keyframe's 0.2 beyond the start", sim["arm"].joint_positions[0, 0], -0.3 + 0.2, abs=0.03)


def test_a_state_from_before_actuators_leaves_them_all_free_to_act(pair):
    sim = build(pair | {"arm": pair["arm"] | {"keyframe": None}}, dt=1e-3)
    state = sim.save()
    arrays = {name: x for name, x in state.arrays.items() if name not in ("settings/actuated", "settings/ctrl")}
    sim.restore(pliant.State(state.scene, arrays | {"settings/mode": arrays["settings/mode"] * 0}))
    assert torch.equal(sim.save().arrays["settings/mode"], state.arrays["settings/mode"])


def test_a_weld_to_a_mocap_body_is_named(tmp_path):
    weld = '<equality><weld body1="target" body2="a1"/></equality>'
    with pytest.warns(UserWarning, match="body 'target' is a mocap body, so what is tied to it cannot move"):
        build({"arm": robot(tmp_path, arm("a") + '<body name="target" mocap="true"/>', weld)})


def test_a_script_actuates_within_the_range_and_control_takes_the_joint_back(pair):
    sim = build(pair, dt=1e-3, script=[{"at": 0.01, "entity": "arm", "actuate": {"ctrl": 2, "actuators": "swing"}}])
    sim.step(1500)
    check("a clamped target", sim["arm"].joint_positions[0, 0], 0.5, abs=0.03)
    sim = build(pair, dt=1e-3)
    sim["arm"].control(position=-0.8, joints="a0")
    sim.step(1500)
    check("a target in the joint's units", sim["arm"].joint_positions[0, 0], -0.8, abs=0.03)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("arm", {"keyframe": "hom"}, "keyframe.*no keyframe 'hom'.*home"),
        ("hand", {"attach": "arm.wrst"}, "attach.*arm.wrist"),
        ("hand", {"floating": True}, "floating.*`attach`"),
        ("arm", {"attach": "hand.palm"}, "circle"),
        ("arm", {"floating": True}, "floating.*needs one base"),
    ],
)
def test_a_composition_that_cannot_be_is_refused_with_its_place(pair, name, change, words):
    with pytest.raises(pliant.InputError, match=words):
        build(pair | {name: pair[name] | change})


def test_a_differential_gives_each_joint_the_gain_of_both_tendons(tmp_path):
    tendons = fixed("sum", a0=1, a1=1) + fixed("difference", a0=1, a1=-1)
    servos = actuators(*(f'position tendon="{name}" kp="5" kv="1"' for name in ("sum", "difference")))
    sim = build({"arm": robot(tmp_path, arm("a"), NO_CONTACT + tendons + servos)}, gravity=[0, 0, 0])
    sim["arm"].control(position=0)
    sim["arm"].set_external_force(torque=[0, 1, 0], link="a0")
    sim.step(600)
    assert sim["arm"].joint_positions[0].tolist() == pytest.approx([1 / 10, 0], abs=1e-4)


def test_an_external_force_acts_at_the_centre_of_mass_until_it_is_changed():
    script = [{"at": 0.1, "entity": "cube", "external_force": {"force": [0, 0, 0]}}]
    sim = build({"cube": rigid(box(0.1))}, 2, dt=0.01, script=script)
    sim["cube"].set_external_force([2, 0, G], [0, 0, 0.01], envs=[0])
    sim.step(20)
    assert sim["cube"].velocity.flatten().tolist() == pytest.approx([0.2, 0, -0.1 * G, 0, 0, -0.2 * G], abs=1e-4)
    assert sim["cube"].angular_velocity[:, 2].tolist() == pytest.approx([0.01 * 0.2 / (0.01 / 6), 0], abs=1e-3)
    with pytest.raises(pliant.InputError, match="'wall' is held in place"):
        build({"wall": rigid(box(1), fixed=True)})["wall"].set_external_force([1, 0, 0])


@pytest.fixture
def curling(tmp_path):
    """The second joint is 0.1 + twice the first, and so reaches its limit when the first is at 0.45."""
    mass = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
    hinge = '<origin xyz="0.1 0 0"/><axis xyz="0 0 1"/><limit lower="-1" upper="1"/>'
    (path := tmp_path / "finger.urdf").write_text(f"""<robot name="r"><link name="palm"/><link name="tip"/>
      <link name="a">{mass}</link><link name="b">{mass}</link>
      <joint name="lead" type="revolute"><parent link="palm"/><child link="a"/>{hinge}</joint>
      <joint name="copy" type="revolute"><parent link="a"/><child link="b"/>{hinge}
        <mimic joint="lead" multiplier="2" offset="0.1"/></joint>
      <joint name="end" type="fixed"><parent link="b"/><child link="tip"/><origin xyz="0.1 0 0"/></joint></robot>""")
    return {"type": "robot", "model": str(path)}


def test_setters_carry_a_mimic_along_in_either_direction(curling):
    finger = build({"finger": curling}, 2)["finger"]
    finger.set_joint_positions(0.2, "lead", envs=[0])
    finger.set_joint_positions(0.7, "copy", envs=[1])
    finger.set_joint_velocities([[1.0], [-2.0]], "lead")
    assert finger.joint_positions.flatten().tolist() == pytest.approx([0.2, 0.5, 0.3, 0.7])
    assert finger.joint_velocities.tolist() == [[1, 2], [-2, -4]]


def test_a_drawn_start_keeps_to_a_mimic(curling):
    ranges = {"finger": {"joint_positions": {"lead": [-0.2, 0.2]}}}
    lead, copy = build({"finger": curling}, 8, randomize=ranges)["finger"].joint_positions.T
    assert lead.std() > 0.03
    torch.testing.assert_close(copy, 0.1 + 2 * lead)


@pytest.mark.parametrize(("angle", "reached"), [(0.3, 0.3), (0.6, 0.45)])
def test_inverse_kinematics_keeps_to_a_mimic_and_its_limits(curling, angle, reached):
    turns = np.array([0, angle, 3 * angle + 0.1])
    target = [0.1 * np.cos(turns).sum(), 0.1 * np.sin(turns).sum(), 0]
    found = build({"finger": curling})["finger"].inverse_kinematics("tip", target)
    assert found[0].tolist() == pytest.approx([reached, 0.1 + 2 * reached], abs=1e-3)


@pytest.mark.parametrize("frame", ["tip", "wrist"], ids=["mimic", "site"])
def test_the_gradient_of_inverse_kinematics_follows_the_target_and_not_the_start(curling, pair, frame):
    arm = build({"arm": curling if frame == "tip" else pair["arm"]}, 2, requires_grad=True)["arm"]
    lead = arm.joint_limits.new_tensor([[0.2], [0.3]]).requires_grad_()
    arm.set_joint_positions(lead, joints=0)
    target = [x.detach() for x in arm.link_pose(frame)]
    moved = arm.inverse_kinematics(frame, *arm.link_pose(frame))[:, 0].sum()
    held = arm.inverse_kinematics(frame, *target)[:, 0].sum()
    assert torch.autograd.grad(moved, lead)[0].flatten().tolist() == pytest.approx([1, 1], abs=1e-4)
    assert torch.autograd.grad(held, lead)[0].flatten().tolist() == pytest.approx([0, 0], abs=1e-4)


def standing_dog(data, depth=0.0):
    legs = [f"{end}{side}" for end in "FR" for side in "LR"]
    stance = {f"{leg}_{joint}_joint": q for leg in legs for joint, q in (("thigh", 0.8), ("calf", -1.5))}
    options = {"floating": True, "joint_positions": stance, "gains": {"kp": 80, "kv": 2}}
    dog = {"type": "robot", "model": str(data / "robots/go2/go2.urdf"), "position": [0, 0, depth + 0.34], **options}
    return dog, [f"{leg}_foot" for leg in legs]


def load_on_feet(sim, feet):
    """Over its weight."""
    dog = sim["dog"]
    dog.control(position=dog.joint_positions)
    sim.step(150)
    load = series(sim, 50, lambda: sum(dog.contact_force(foot)[0, 2] for foot in feet)).mean()
    assert dog.position[0, 2] > 0.25
    return load / (G * sum(float(dog.link_mass(link)) for link in dog.link_names))


@pytest.mark.slow
def test_f4_a_floating_urdf_stands_on_the_ground(data):
    dog, feet = standing_dog(data)
    sim = build({"dog": dog, "ground": rigid({"type": "plane"}, fixed=True)}, dt=0.01, substeps=4)
    check("F4 load on the ground / weight", load_on_feet(sim, feet), 1, rel=0.03)


@pytest.mark.slow
def test_f4_a_floating_urdf_stands_on_sand(data):
    dog, feet = standing_dog(data, 0.12)
    bed = soft(box(0.69, 0.54, 0.12), [-0.015, 0, 0.06], "dry_sand")
    sim = scene({"dog": dog, "sand": bed}, [-0.36, -0.27, 0], [0.33, 0.27, 0.24], 0.03, "sticky", dt=0.01).build()
    check("F4 load on sand / weight", load_on_feet(sim, sim["dog"].link_names), 1, rel=0.03)


def linkage_gripper(data, requires_grad=False, **more):
    start = {"link": "hand.pinch", "position": [0.45, 0.1, 0.025], "orientation": [0, 1, 0, 0]}
    arm = {"model": str(data / "robots/ur5e/ur5e.xml"), "keyframe": "home", "start": start}
    hand = {"model": str(data / "robots/robotiq_2f85/2f85.xml"), "attach": "arm.attachment_site"}
    robots = {"arm": arm, "hand": hand}
    entities = {name: {"type": "robot", "gravity_compensation": True, **keys} for name, keys in robots.items()}
    entities["cube"] = soft(box(0.04), [0.45, 0.1, 0.02], "silicone")
    sim = scene(entities, [0.39, 0.04, 0], [0.51, 0.16, 0.2], 0.008, dt=5e-3, **more).build(1, requires_grad)
    return sim, start


@pytest.mark.slow
def test_f3_a_linkage_gripper_on_an_arm_lifts_a_cube(data):
    sim, start = linkage_gripper(data)
    arm, hand = sim["arm"], sim["hand"]
    arm.control(position=arm.joint_positions)
    for step in range(100):
        hand.actuate(160 * min(step / 80, 1))
        sim.step()
    for step in range(160):
        height = 0.025 + 0.1 * min(step / 120, 1)
        arm.control(position=arm.inverse_kinematics("hand.pinch", [0.45, 0.1, height], start["orientation"]))
        sim.step()
    left, right = (hand.link_pose(f"{side}_pad")[1][0] for side in ("left", "right"))
    ups = [
        torch.stack([2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)]) for w, x, y, z in (left, right)
    ]
    check("F3 angle between the pads [°]", torch.rad2deg(torch.linalg.cross(*ups).norm()), 0, abs=3)
    rise = float(hand.link_pose("pinch")[0][0, 2]) - 0.025  # the arm's servos lag
    assert rise > 0.08
    check("F3 lift [m]", sim["cube"].center_of_mass[0, 2] - 0.02, rise, abs=0.005)


@pytest.mark.slow
@pytest.mark.f64
def test_f3_the_gradient_to_the_grip_command(data):
    sim, _ = linkage_gripper(data, requires_grad=True, substeps=25)

    def loss(grip):
        sim["arm"].control(position=sim["arm"].joint_positions)
        sim["hand"].actuate(grip)
        sim.step(40)
        assert sim["hand"].contact_force("left_pad").norm() > 1
        return 1e4 * sim["cube"].positions[0].var(0) @ sim["cube"].positions.new_tensor([1, -1, 0.5])

    compare(sim, loss, {"grip": 200.0}, rel=1e-4, gpu_rel=2e-2, step=5e-9)  # a longer one opens and closes contacts
