"""What each feature of an MJCF or URDF file becomes: MuJoCo's value, the format's, or a refusal. Nothing compiles."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from scenery import robot

import pliant
from pliant.engine.robot_files import robot_file

SLIDER = (
    '<body name="b" {}><joint name="j" type="slide" {}/><geom name="g" size="0.1" mass="1" {}/><site name="s"/></body>'
)
TENDON = '<tendon><fixed name="t" {}><joint joint="j" coef="3"/></fixed></tendon>'
SPATIAL = """<worldbody><site name="w"/></worldbody>
  <tendon><spatial name="t" {}><site site="s"/><site site="w"/></spatial></tendon>"""


def slider(folder, more="", body="", joint="", geom=""):
    """The file, and MuJoCo's model of it."""
    path = robot(folder, SLIDER.format(body, joint, geom), more)["model"]
    try:
        return Path(path), mujoco.MjModel.from_xml_path(path)
    except ValueError as error:
        if "unrecognized" in str(error) and mujoco.mj_version() < 4_002_000:
            pytest.skip("needs a newer MuJoCo")
        raise


def forward(model, control=0.0, position=0.0, velocity=0.0):
    data = mujoco.MjData(model)
    data.ctrl[:], data.qpos[:], data.qvel[:] = control, position, velocity
    mujoco.mj_forward(model, data)
    return data


def actuators(*elements):
    return f"<actuator>{''.join(f'<{element}/>' for element in elements)}</actuator>"


MOTOR = 'motor joint="j" gear="-2" ctrlrange="-1 3"'
SERVO = 'position joint="j" gear="3" kp="5" kv="2" forcerange="-7 9" group="1"'
DRIVES = {
    "a motor": actuators(MOTOR),
    "a servo": actuators(SERVO),
    "both": actuators(MOTOR.replace("-2", "2"), SERVO),
    "a motor, and a servo without gains": actuators(MOTOR, 'position joint="j" kp="0"'),
    "a damping ratio": actuators('position joint="j" gear="2" kp="5" dampratio="0.7"'),
    "a constant bias": actuators('general joint="j" gainprm="2" biastype="affine" biasprm="1" ctrlrange="-1 3"'),
    "a pid, which has two controls": actuators(
        'pid joint="j" kp="3" kv="2" forcerange="-1 1"', MOTOR.replace("-2", "2")
    ),
    "a disabled group": actuators(MOTOR, SERVO) + '<option actuatorgroupdisable="1"/>',
    "a disabled filter": actuators(MOTOR, 'general joint="j" dyntype="filter" group="2"')
    + '<option actuatorgroupdisable="2"/>',
    "unclamped controls": actuators(MOTOR + ' forcerange="-8 8"') + '<option><flag clampctrl="disable"/></option>',
    "a tendon": TENDON.format("") + actuators(SERVO.replace('joint="j"', 'tendon="t"')),
    "a tendon's force limit": TENDON.format('actuatorfrclimited="true" actuatorfrcrange="-1 2"')
    + actuators('motor tendon="t" gear="-2"'),
}


@pytest.mark.parametrize("joint", ["", 'actuatorfrcrange="-4 5"'])
@pytest.mark.parametrize("drive", DRIVES)
def test_gains_and_force_limits_are_those_that_mujoco_applies(tmp_path, drive, joint):
    path, model = slider(tmp_path, DRIVES[drive], joint=joint)
    motor = robot_file.read(path).parts[-1].motor

    def force(**state):
        return forward(model, **state).qfrc_actuator[0]

    gains = [(force() - force(**{key: 1e-4})) / 1e-4 for key in ("position", "velocity")]
    assert [motor.kp, motor.kv] == pytest.approx(gains)
    extremes = sorted([force(control=-1e8), force(control=1e8)])
    assert np.clip(motor.force_range, -1e6, 1e6) == pytest.approx(np.clip(extremes, -1e6, 1e6))


def test_a_servo_without_gains_keeps_its_force_limit_for_those_given_later(tmp_path):
    path, _ = slider(tmp_path, actuators('position joint="j" kp="0" ctrlrange="-1 1" forcerange="-7 9"'))
    assert robot_file.read(path).parts[-1].motor.force_range == (-7, 9)


def test_a_file_that_disables_actuation_has_no_gains(tmp_path):
    path, model = slider(tmp_path, actuators(SERVO) + '<option><flag actuation="disable"/></option>')
    assert robot_file.read(path).parts[-1].motor.kp == 0 == forward(model, position=1).qfrc_actuator[0]


@pytest.mark.parametrize("flags", ["", 'spring="disable"', 'damper="disable"', 'spring="disable" damper="disable"'])
@pytest.mark.parametrize("more", ["", actuators('motor joint="j" gear="2" damping="0.3" armature="0.4"')])
def test_passive_forces_give_mujocos_acceleration(tmp_path, flags, more):
    more, joint = f"{more}<option><flag {flags}/></option>", 'stiffness="3" springref="0.1" damping="2" armature="0.5"'
    path, model = slider(tmp_path, more, 'gravcomp="0.6"', joint)
    part = robot_file.read(path).parts[-1]
    force = -9.81 * part.link.gravity_scale - part.dof["stiffness"] * (0.3 - part.dof["rest"]) - part.dof["damping"] * 2
    assert force / (1 + part.dof["armature"]) == pytest.approx(forward(model, position=0.3, velocity=2).qacc[0])


@pytest.mark.parametrize(
    ("where", "text", "message"),
    [
        ("more", '<option viscosity="0.1"/>', "fluid forces"),
        ("more", '<option><flag filterparent="disable"/></option>', "filterparent"),
        ("more", TENDON.format('armature="1"'), "tendon 't' uses armature"),
        ("more", actuators('adhesion body="b" ctrlrange="0 1"'), "adhesion or orientation"),
        ("more", actuators('general joint="j" dyntype="user"'), "dynamics of .* a user's callback"),
        ("more", actuators('general joint="j" gaintype="user"'), "gain of .* a user's callback"),
        ("more", TENDON.format("") + actuators('motor tendon="t" armature="1"'), "armature, but not on a hinge"),
    ],
)
def test_what_an_mjcf_needs_and_pliant_lacks_is_named(tmp_path, where, text, message):
    with pytest.raises(pliant.InputError, match=message):
        robot_file.read(slider(tmp_path, **{where: text})[0])


@pytest.mark.skipif(mujoco.mj_version() < 4_002_000, reason="needs a newer MuJoCo")
@pytest.mark.parametrize(
    ("more", "body", "joint", "message"),
    [
        (TENDON.format('damping="0 1"'), "", "", "tendon 't' uses a nonlinear"),
        ("", "", 'damping="0 1"', "joint 'j' uses nonlinear damping"),
        ("", "", 'damping="nan"', "joint 'j' has NaN for its damping"),
    ],
)
def test_a_value_that_pliant_cannot_simulate_is_named(tmp_path, more, body, joint, message):
    with pytest.raises(pliant.InputError, match=message):
        robot_file.read(Path(robot(tmp_path, SLIDER.format(body, joint, ""), more)["model"]))


@pytest.mark.parametrize(
    ("where", "text", "message"),
    [
        ("more", actuators('general joint="j" biastype="user"'), "bias that is not affine"),
        ("more", actuators('general joint="j" biastype="affine" biasprm="0 5"'), "negative kp"),
        ("more", actuators('general joint="j" gainprm="0" biastype="affine" biasprm="0 -5"'), "bias without a gain"),
        ("more", actuators('motor name="m" joint="j" delay="0.1" nsample="3"'), "actuator 'm' uses a delay"),
        ("more", DRIVES["a tendon's force limit"] + actuators('motor tendon="t"'), "of several actuators"),
        ("joint", 'stiffness="1" springyield="0.1"', "joint 'j' uses a plastic spring"),
        ("geom", 'surfacevel="1 0 0 0 0 0"', "geom 'g' uses a moving surface"),
        ("geom", 'adhesion="1"', "geom 'g' uses adhesion"),
        ("more", '<option o_friction="0.2"><flag override="enable"/></option>', "geom 'g' uses .*o_friction"),
    ],
)
def test_what_a_robot_works_without_draws_a_warning(tmp_path, where, text, message):
    with pytest.warns(UserWarning, match=message):
        assert robot_file.read(slider(tmp_path, **{where: text})[0]).parts[-1].motor


@pytest.mark.skipif(mujoco.mj_version() < 4_002_000, reason="needs a newer MuJoCo")
def test_a_body_that_starts_asleep_draws_a_warning(tmp_path):
    path = robot(tmp_path, SLIDER.format('sleep="init"', "", ""), '<option><flag sleep="enable"/></option>')["model"]
    with pytest.warns(UserWarning, match="body 'b' uses sleep"):
        robot_file.read(Path(path))


def test_gravity_compensation_within_a_force_limit_draws_a_warning(tmp_path):
    path, _ = slider(tmp_path, body='gravcomp="1"', joint='actuatorgravcomp="true" actuatorfrcrange="-1 1"')
    with pytest.warns(UserWarning, match="joint 'j' has `actuatorgravcomp`"):
        robot_file.read(path)


@pytest.mark.parametrize(
    "more",
    [
        SPATIAL.format(""),
        '<deformable><skin file="missing.skn"/></deformable>',
        '<asset><texture name="t" type="2d" file="missing.png"/></asset><worldbody><light texture="t"/></worldbody>',
        """<extension><plugin plugin="mujoco.sensor.touch_grid"/></extension>
          <sensor><plugin plugin="mujoco.sensor.touch_grid" objtype="site" objname="s"><config key="size" value="3 3"/>
          <config key="fov" value="45 45"/><config key="gamma" value="0"/><config key="nchannel" value="1"/>
          </plugin></sensor>""",
    ],
    ids=["a slack tendon", "a skin", "a light's texture", "a sensor plugin"],
)
def test_what_only_draws_or_measures_is_no_obstacle(tmp_path, more):
    path = Path(robot(tmp_path, SLIDER.format("", "", ""), more)["model"])
    assert robot_file.read(path).parts[-1].joint_name == "j"


def test_a_geom_takes_its_materials_colour_unless_it_has_its_own(tmp_path):
    geoms = '<geom size="1" material="m"/><geom size="1" material="m" rgba="0 1 0 1"/><geom size="1"/>'
    path = Path(robot(tmp_path, geoms, '<asset><material name="m" rgba="1 0 0 1"/></asset>')["model"])
    assert [collider.color for collider in robot_file.read(path).parts[0].colliders] == [(1, 0, 0), (0, 1, 0), None]


def test_a_name_given_to_an_unnamed_element_is_not_one_of_the_files(tmp_path):
    bodies = '<body><joint/><geom size="1"/></body><body name="body1"><joint name="joint0"/><geom size="1"/></body>'
    parts = robot_file.read(Path(robot(tmp_path, bodies)["model"])).parts[1:]
    assert [(part.name, part.joint_name) for part in parts] == [("body1_", "joint0_"), ("body1", "joint0")]


def test_a_mocap_body_does_not_touch_its_child(tmp_path):
    entity = robot(tmp_path, f'<body mocap="true"><geom size="0.1"/>{SLIDER.format("", "", "")}</body>')
    assert pliant.Scene.from_dict({"entities": {"arm": entity}}).build().info()["contact_pairs"] == 0
