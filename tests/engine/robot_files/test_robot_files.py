"""Robot files as people save them, and files that others wrote: each agrees with MuJoCo, or is refused by name."""

import re
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scenery import robot

import pliant

GYMNASIUM = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
ARM = '<body name="épaule"><joint name="j" range="-1 1"/><geom type="mesh" mesh="m" material="steel"/></body>'
ASSETS = """<asset><mesh name="m" file="maillé/a b.stl"/><texture name="t" type="2d" file="missing.png"/>
  <material name="steel" texture="t"/></asset>"""
URDF = """<robot name="r"><link name="base"><visual><geometry><mesh filename="missing.dae"/></geometry></visual>
  <collision><geometry><box size="0.3 0.3 0.3"/></geometry></collision></link>
<link name="épaule"><collision><geometry><mesh filename="{mesh}"/></geometry></collision></link>
<joint name="j" type="revolute"><parent link="base"/><child link="épaule"/><origin xyz="0, 0, 0.1"/>
  <limit lower="-1" upper="1"/></joint></robot>"""
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def load(path, **more):
    return pliant.Scene.from_dict({"entities": {"robot": {"type": "robot", "model": str(path)}}, **more})


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes modèles"
    (folder / "maillé").mkdir(parents=True)
    trimesh.creation.box([0.1, 0.2, 0.3]).export(folder / "maillé" / "a b.stl")
    return folder


def save(path, text, encoding="utf-8"):
    path.write_bytes(f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'.replace("\n", "\r\n").encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("included", [False, True])
def test_an_mjcf_in_any_encoding_loads_with_its_includes_and_without_its_textures(folder, encoding, included):
    body = f"{ASSETS}<worldbody>{ARM}</worldbody>"
    if included:
        save(folder / "maillé" / "intérieur.xml", f"<mujoco>{body}</mujoco>", encoding)
        save(folder / "pièces.xml", '<mujoco><include file="maillé/intérieur.xml"/></mujoco>', encoding)
        body = '<!-- <include file="gone.xml"/> --><include file="pièces.xml"/>'
    arm = load(save(folder / "bras é.xml", f"<mujoco>{body}</mujoco>", encoding)).build()["robot"]
    assert (arm.link_names, arm.joint_names) == (["épaule"], ["j"])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_attached_model_is_found_beside_the_file(folder, encoding):
    part = f"<mujoco>{ASSETS.replace('maillé/', '')}<worldbody>{ARM}</worldbody></mujoco>"
    save(folder / "maillé" / "part.xml", part, encoding)
    main = """<mujoco><asset><model name="part" file="maillé/part.xml"/></asset>
      <worldbody><body name="base"><attach model="part" body="épaule" prefix="left_"/></body></worldbody></mujoco>"""
    assert load(save(folder / "main.xml", main, encoding)).build()["robot"].link_names == ["base", "left_épaule"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("mesh", ["maillé/a b.stl", "maillé\\a b.stl", "package://mes modèles/maillé/a b.stl"])
def test_a_urdf_in_any_encoding_finds_its_meshes(folder, encoding, mesh):
    sim = load(save(folder / "bras é.urdf", URDF.format(mesh=mesh), encoding)).build()
    assert sim["robot"].link_names == ["base", "épaule"]
    assert sim.info()["contact_pairs"] == 0  # though the link is inside its base


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('lower="-1"', 'lower="-1.57."', "joint 'j' has <limit lower=\"-1.57.\">. Give one number"),
        ("0, 0, 0.1", "0 0 ${height}", "xacro"),
        ('<box size="0.3 0.3 0.3"/>', "<plane/>", "link 'base' uses a <plane> shape"),
        ("a b.stl", "gone.stl", "gone.stl does not exist"),
        ("</robot>", "", "not valid XML"),
        ('<collision><geometry><mesh filename="maillé/a b.stl"/></geometry></collision>', "", "positive mass"),
    ],
)
def test_a_faulty_urdf_is_refused_with_the_place_and_the_fix(folder, old, new, message):
    with pytest.raises(pliant.InputError, match=f"faulty.urdf.*{message}"):
        load(save(folder / "faulty.urdf", URDF.format(mesh="maillé/a b.stl").replace(old, new)))


def test_a_missing_include_is_named(tmp_path):
    with pytest.raises(pliant.InputError, match="includes 'gone.xml'"):
        load(robot(tmp_path, "", '<include file="gone.xml"/>')["model"])


def test_flags_turn_off_limits_and_the_files_own_contacts(tmp_path):
    bodies = '<body mocap="true"><geom size="0.1"/></body><body><joint range="-1 1"/><geom size="0.1"/></body>'
    plain = load(robot(tmp_path, bodies)["model"]).build()
    flagged = load(robot(tmp_path, bodies, '<option><flag constraint="disable"/></option>')["model"]).build()
    assert (plain.info()["contact_pairs"], flagged.info()["contact_pairs"]) == (1, 0)
    assert plain["robot"].joint_limits.isfinite().all() and flagged["robot"].joint_limits.isinf().all()


def test_a_mimic_follows_its_leader_and_a_fixed_link_keeps_its_name(tmp_path):
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    links = "".join(f'<link name="{n}"><inertial><mass value="1"/>{inertia}</inertial></link>' for n in "abc")
    joints = """<link name="tool"/>
      <joint name="lead" type="continuous"><parent link="a"/><child link="b"/><axis xyz="0 0 1"/></joint>
      <joint name="follow" type="prismatic"><parent link="a"/><child link="c"/><axis xyz="0 0 1"/>
        <limit lower="-1" upper="1"/><mimic joint="lead" multiplier="-0.5" offset="0.1"/></joint>
      <joint name="weld" type="fixed"><parent link="c"/><child link="tool"/><origin xyz="0 0 1"/></joint>"""
    sim = load(save(tmp_path / "mimic.urdf", f'<robot name="r">{links}{joints}</robot>'), dt=1e-3).build()
    sim.step(200)
    lead, follow = sim["robot"].joint_positions[0].tolist()
    assert lead == pytest.approx(0.5 * 9.81 / (0.01 + 0.5**2) * 0.2**2 / 2, rel=0.01)  # the falling link drives both
    assert follow == pytest.approx(0.1 - 0.5 * lead, abs=1e-5)
    assert float(sim["robot"].link_pose("tool")[0][0, 2]) == pytest.approx(1 + follow)


@pytest.mark.parametrize(("travel", "pairs"), [(0.1, 0), (0.5, 1)])
def test_urdf_links_have_no_contact_if_they_can_never_part(tmp_path, travel, pairs):
    ball = '<collision><geometry><sphere radius="0.15"/></geometry></collision>'
    fingers = "".join(
        f'<link name="{name}">{ball}</link><joint name="{name}" type="prismatic"><parent link="palm"/>'
        f'<child link="{name}"/><axis xyz="{side} 0 0"/><limit lower="0" upper="{travel}"/></joint>'
        for name, side in (("left", 1), ("right", -1))
    )
    path = save(tmp_path / "hand.urdf", f'<robot name="r"><link name="palm"/>{fingers}</robot>')
    assert load(path).build().info()["contact_pairs"] == pairs


def harden(model):
    """Makes MuJoCo's soft constraints nearly rigid: each stops its joint in a step, and mends a fifth of its error."""
    for kind in ("jnt", "dof", "eq"):
        getattr(model, f"{kind}_solimp")[:, :2] = 0.9999
        getattr(model, f"{kind}_solref")[:] = -0.2 / model.opt.timestep**2, -1 / model.opt.timestep
    # The same implicit damping as its Euler step, which would add it only after finding the constraints' forces.
    model.dof_armature += model.opt.timestep * model.dof_damping
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)


def compare_with_mujoco(path, model):
    """From a pose clear of limits and contact. Returns the largest errors: relative, but for the poses [m]."""
    model.opt.timestep, model.opt.integrator, model.opt.gravity = 1e-3, mujoco.mjtIntegrator.mjINT_EULER, [0, 0, -9.81]
    model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ACTUATION) | int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    sim, data = load(path, dt=1e-3).build(), mujoco.MjData(model)
    arm, dofs = sim["robot"], np.flatnonzero(model.jnt_type[model.dof_jntid] > 0)
    rest = np.where(model.jnt_type > 1, model.qpos0[model.jnt_qposadr], 0)
    inside = 0.7 * np.clip(rest, *model.jnt_range.T) + 0.3 * model.jnt_range.mean(1)
    q = np.where(model.jnt_limited, inside, rest + 0.3 * (model.jnt_type > 0))[model.dof_jntid]
    data.qpos[model.jnt_qposadr[model.jnt_type > 1]] = 0
    mujoco.mj_integratePos(model, data.qpos, q, 1)
    data.qvel[dofs] = np.random.default_rng(0).uniform(-0.2, 0.2, len(dofs))
    arm.set_joint_positions(q[dofs])
    arm.set_joint_velocities(data.qvel[dofs])
    mujoco.mj_forward(model, data)
    mass = np.zeros((len(dofs), model.nv))
    for row, dof in zip(mass, dofs, strict=True):
        mujoco.mj_mulM(model, data, row, np.eye(model.nv)[dof])

    def error(found, expected):
        return np.abs(found[0].cpu().numpy() - expected).max() / max(np.abs(expected).max(), 1e-3)

    poses = [arm.link_pose(link)[0][0].cpu().numpy() for link in arm.link_names]
    errors = {"mass": error(arm.mass_matrix(), mass[:, dofs]), "bias": error(arm.bias_force(), data.qfrc_bias[dofs])}
    errors["poses"] = np.abs(poses - data.xpos[1:]).max()
    sim.step(20)
    harden(model)
    mujoco.mj_step(model, data, 20)
    return errors | {"trajectory": error(arm.joint_velocities, data.qvel[dofs])}


MODELS = ["ant", "half_cheetah", "humanoid", "inverted_double_pendulum", "reacher", "walker2d_v5", "hopper"]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_gymnasium_model_agrees_with_mujoco(name):
    path = GYMNASIUM / f"{name}.xml"
    errors = compare_with_mujoco(path, mujoco.MjModel.from_xml_path(str(path)))
    assert max(errors.values()) < 1e-4, errors


def test_joint_friction_and_couplings_agree_with_mujoco_once_it_is_as_rigid(tmp_path):
    link = '<body pos="0.2 0 0"><joint name="{}" axis="0 1 1" damping="0.3" frictionloss="{}" ref="0.2"/>'
    link += '<geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/>'
    bodies = "".join(map(link.format, "abcde", (0.2, 0, 0.1, 0, 30))) + "</body>" * 5
    more = """<tendon><fixed name="t"><joint joint="c" coef="2"/><joint joint="d" coef="-2.1"/></fixed></tendon>
      <equality><joint joint1="a" joint2="b" polycoef="0.012 0.9 0.2"/>
      <tendon tendon1="t" polycoef="-0.03"/></equality>"""
    path = robot(tmp_path, bodies, more)["model"]
    errors = compare_with_mujoco(path, mujoco.MjModel.from_xml_path(path))
    assert max(errors.values()) < 1e-4, errors


def test_the_gymnasium_swimmer_is_refused_for_its_fluid():
    with pytest.raises(pliant.InputError, match="swimmer.xml.*fluid forces"):
        load(GYMNASIUM / "swimmer.xml")


MANGLED = {
    "a.urdf": URDF.replace('<mesh filename="{mesh}"/>', '<sphere radius="0.1"/>'),
    "a.xml": """<mujoco><default><joint damping="1"/></default><worldbody><body name="a" pos="0 0 1" quat="1 0 0 0">
      <joint name="j" axis="0 1 0" range="-9 9" ref="1"/><geom type="capsule" size="0.1 0.2" mass="2"/></body>
      </worldbody><actuator><position joint="j" kp="5" gear="2" forcerange="-1 1"/></actuator></mujoco>""",
}
WORDS = ["", "0", "-1", "1e308", "nan", "inf", "0 0 0", "1,5", "é", "j", "base", "ball", "fixed", "<", '"', "&", "\0"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(name=st.sampled_from(list(MANGLED)), word=st.sampled_from(WORDS), data=st.data())
def test_a_mangled_robot_file_is_read_or_refused_by_name(tmp_path_factory, name, word, data):
    text, path = MANGLED[name], tmp_path_factory.getbasetemp() / name
    start, end = data.draw(st.sampled_from([m.span() for m in re.finditer(r'(?<==")[^"]*|<[^<]*/>|\w+', text)]))
    path.write_text(text[:start] + word + text[end:], encoding="utf-8")
    try:
        load(path)
    except pliant.InputError as error:
        assert name in str(error)


def test_mujoco_leaves_no_log_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entity = robot(tmp_path, '<body><joint/><geom size="0.1" rgba="1 1 nan 1"/></body>')
    with pytest.warns(UserWarning, match=r"robot0\.xml: .*NaN"):
        pliant.Scene.from_dict({"entities": {"arm": entity}})
    assert [path.name for path in tmp_path.iterdir()] == ["robot0.xml"]
