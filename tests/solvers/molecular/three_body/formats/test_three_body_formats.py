import contextlib
import gzip
import json
import shutil
import subprocess
import warnings
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from three_body_cases import FIXTURES, SMALL, labelled_frames, random_frames, random_potential

from pliant import InputError
from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.three_body import Potential, read_xyz

pytestmark = pytest.mark.filterwarnings("ignore:.*one-body offsets")
XYZ = """2
Lattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 config_type=bulk
W 0.00000 0.00000 0.00000 0.10000 0.20000 0.30000
W 1.50000 1.50000 1.50000 -0.10000 -0.20000 -0.30000
2
Properties=species:S:1:pos:R:3:forces:R:3 free_energy=9 energy=-100000.0 note="Å, and energy=1" pbc="F F F"
W 0.00000 0.00000 0.00000 1.00000 0.00000 0.00000
Mo 2.50000 0.00000 0.00000 -1.00000 0.00000 0.12345
"""


def assert_same_frames(actual, expected):
    for name in ("numbers", "positions", "sizes", "cells", "pbc", "energies", "forces", "groups"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", ["w", "tini", "si"])
def test_json_is_written_as_uf3_wrote_it(data, tmp_path, name):
    source = data / f"three-body/{name}_model.json"
    Potential.load(source).save(tmp_path / "copy.json")
    expected, actual = json.loads(source.read_text()), json.loads((tmp_path / "copy.json").read_text())
    assert actual.pop("pliant")["version"] == 1
    for key, array in expected.pop("coefficients").items():
        assert_allclose(actual["coefficients"][key], array, rtol=0, atol=1e-15)
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize("name", ["w", "tini"])
def test_lammps_files_match_the_reference_files(data, tmp_path, name):
    potential, source = Potential.load(data / f"three-body/{name}_model.json"), data / f"three-body/{name}_model.uf3"
    with pytest.warns(UserWarning, match="drops the one-body offsets"):
        potential.save(tmp_path / "model.uf3")
    ours, theirs = (
        [line.split() for line in p.read_text().splitlines() if line[0] != "#"]
        for p in (tmp_path / "model.uf3", source)
    )
    for a, b in zip(ours, theirs, strict=True):
        assert a == b or list(map(float, a)) == pytest.approx(list(map(float, b)), abs=1e-15)
    with pytest.warns(UserWarning, match="drops the one-body offsets"):
        imported = Potential.load(source)
    n = len(potential.offsets)
    assert_allclose(imported.coefficients, [0] * n + list(potential.coefficients[n:]), rtol=0, atol=1e-15)


def test_stored_files_keep_their_meaning():
    frames, potential = read_xyz(FIXTURES / "frames.xyz"), Potential.load(FIXTURES / "model.json")
    assert_allclose(three_body.predict(potential, frames).energies, frames.energies, atol=1e-10)
    assert_allclose(
        three_body.predict(Potential.load(FIXTURES / "model.uf3"), frames).forces, frames.forces, atol=1e-10
    )


def test_other_spellings_of_a_model(tmp_path):
    potential = random_potential()
    potential.save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())
    model["coefficients"]["Ti-Ti-Ni"] = potential.coefficients[potential.basis.triplets[1].span].tolist()
    model |= {"element_list": ["Ni", "Ti"], "leading_trim": 0, "trailing_trim": 3}
    del model["knots_map"], model["pliant"], model["data_coverage"]
    path = written(tmp_path / "modèle 2.json", json.dumps(model, indent=1).replace("\n", "\r\n").encode("utf-16"))
    assert_array_equal(Potential.load(path).coefficients, potential.coefficients)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.json", '"W": ', '"Mo": ', "coefficients: 'Mo' is unknown"),
        ("model.json", '["W"]', '["W", "Mo"]', "Block 'Mo-Mo' is missing"),
        ("model.json", '"W-W": [1.0, 1.0', '"W-W": [1.0', "each four times"),
        ("model.json", ', 0.0], "W-W-W"', '], "W-W-W"', r"'W-W' has shape \(6,\), but its knots need \(7,\)"),
        ("model.json", '"version": 1', '"version": 2', "version 2"),
        ("model.json", '"degree": 3', '"degree": 3, "degree": 2', "'degree' twice"),
        ("model.json", "]\n}", "", "not valid JSON"),
        ("model.uf3", "1.75", "1,75", "line 2.*decimal points"),
        ("model.uf3", "4 11", "4 12", "line 2.*do not agree"),
        ("model.uf3", "2B W W", "2B W Q", "Unknown species 'Q'"),
    ],
)
def test_a_bad_model_is_refused(tmp_path, name, old, new, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        Potential.load(written(tmp_path / name, (FIXTURES / name).read_text().replace(old, new)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trailing_trim": 2}, "trailing trim of 3"),
        ({"pairs": SMALL["pairs"] | {"intervals": 60}}, "lines over 1022 characters"),
        ({"triplets": SMALL["triplets"] | {"r_max": [3, 3, 5]}}, r"\[r, r, 2 r\]"),
        ({"pair_blocks": {"Ti-Ni": SMALL["pairs"] | {"r_max": 3}}}, "Ti-Ti-Ni reaches 3.2 Å where a pair ends at 3 Å"),
    ],
)
def test_export_refuses_what_lammps_cannot_hold(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        random_potential(**change).save(tmp_path / "model.uf3")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"triplets": SMALL["triplets"] | {"r_max": [3, 4, 7]}}, "first two axes must be equal"),
        ({"pair_blocks": {"Ni-Ti": SMALL["pairs"]}}, "no block 'Ni-Ti'"),
        ({"pairs": SMALL["pairs"] | {"r_min": 5}}, "Block 'Ti-Ti': r_min is 5"),
        ({"triplets": SMALL["triplets"] | {"intervals": 1000}}, "past the limit of 2,097,152"),
        ({"pairs": None}, "Give pairs"),
    ],
)
def test_a_bad_basis_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        random_potential(**change)


@pytest.mark.slow
@pytest.mark.parametrize("change", [{}, {"triplets": None, "pairs": SMALL["pairs"] | {"intervals": 30}}])
def test_an_exported_file_runs_in_lammps(tmp_path, change):
    lammps = shutil.which("lmp") or pytest.skip("needs LAMMPS's lmp")
    atoms = pytest.importorskip("ase.build").bulk("Ti", "bcc", 3.0, cubic=True) * 3
    atoms.numbers[::3] = 28
    atoms.rattle(0.15)
    potential = random_potential(**change)
    potential.save(tmp_path / "model.uf3")
    ase.io.write(tmp_path / "atoms.data", atoms, format="lammps-data", specorder=["Ti", "Ni"], masses=True)
    script = f"""units metal\nread_data atoms.data\npair_style uf3 {potential.basis.degree}
        pair_coeff * * model.uf3 Ti Ni\nthermo_style custom pe pxx pyy pzz pyz pxz pxy\nrun 0
        print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file totals
        write_dump all custom forces id fx fy fz modify sort id format float %.17g\n"""
    subprocess.run([lammps, "-log", "none"], input=script, text=True, cwd=tmp_path, check=True, timeout=60)
    result, totals = potential.evaluate(atoms.positions, atoms.numbers, atoms.cell[:]), np.loadtxt(tmp_path / "totals")
    assert totals[0] + sum(potential.offsets[s] for s in atoms.symbols) == pytest.approx(result.energy, abs=1e-9)
    assert_allclose(np.loadtxt(tmp_path / "forces", skiprows=9)[:, 1:], result.forces, rtol=0, atol=1e-9)
    assert_allclose(-totals[1:] / 1.6021765e6, result.stress, rtol=0, atol=1e-8)  # LAMMPS's bar in eV/Å³


def test_xyz_agrees_with_ase_both_ways(tmp_path):
    frames = labelled_frames()
    stresses = three_body.predict(random_potential(), frames).stresses
    three_body.write_xyz(tmp_path / "ours.xyz", frames, stresses)
    images = ase.io.read(tmp_path / "ours.xyz", ":")
    assert_same_frames(three_body.Frames.from_ase(images), frames)
    assert_array_equal(images[0].get_stress(), stresses[0])
    ase.io.write(tmp_path / "theirs.xyz", images)
    assert_same_frames(
        read_xyz(tmp_path / "theirs.xyz"), three_body.Frames.from_ase(ase.io.read(tmp_path / "theirs.xyz", ":"))
    )


@pytest.mark.parametrize(
    "header",
    [
        '"Lattice"="3 0 0 1 3 0 0 1 3" "energy"=1',
        'Lattice="3,0,0,1,3,0,0,1,3" pbc=T,T,F',
        "Lattice={3 0 0 1 3 0 0 1 3} pbc='T F T' energy = 2",
        '"my note"="was energy=5 once" "and energy=6 then"',
        'note=[old energy=5 x] other=a"b energy=6 c" energy=1',
        r'config_type="a \"b\"" virial="1 0 0 0 1 0 0 0 1"',
        r"config_type=a\ b",
        "Properties=species:S:1:pos:R:3:Z:I:1",
        "Properties=species:S:1:pos:R:3:z:R:1",
    ],
)
def test_a_header_means_what_it_does_to_ase(tmp_path, header):
    path = written(tmp_path / "one.xyz", f"1\n{header}\nW 0 0 0 42\n")
    assert_same_frames(read_xyz(path), three_body.Frames.from_ase(ase.io.read(path)))


@pytest.mark.parametrize(
    "header",
    [
        "note= energy=2",
        "Bob's lowest energy [so far energy=2 isn't final",
        'note=5" energy=2 pbc="F F F"',
        'width=5" energy=2 height=6"',
        "x=[0,1) energy=2 y=(0,1]",
        'note="" energy=2',
        "===== energy = 2 => converged",
        "low stress and a wide Lattice energy=2",
        'stress="1 2 3 4 5 6" virial=0 json="_JSON {" energy=2',
    ],
)
def test_a_loose_header_hides_no_key(tmp_path, header):
    assert read_xyz(written(tmp_path / "one.xyz", f"1\n{header}\nW 0 0 0\n")).energies.tolist() == [2]


@pytest.mark.parametrize("name", ["runs\\bulk", "007", "1.50", "T", "fcc[110]", "[1 1 0]", "Bob's", "a=b", ""])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_config_type_is_kept_as_it_was_spelt(tmp_path, name, quote):
    frames = read_xyz(written(tmp_path / "one.xyz", f"1\nconfig_type={quote}{name}{quote} energy=2\nW 0 0 0\n"))
    assert list(frames.groups) == [name] and frames.energies.tolist() == [2]


def test_a_gzipped_file_with_odd_names_is_read_back(tmp_path):
    frames = replace(labelled_frames()[:2], groups=['a "b" energy=1', "c\\d"])
    three_body.write_xyz(tmp_path / "ours.xyz.gz", frames)
    assert_same_frames(read_xyz(tmp_path / "ours.xyz.gz"), frames)
    images = ase.io.read(tmp_path / "ours.xyz.gz", ":")
    assert_same_frames(three_body.Frames.from_ase(images), frames)


def test_results_for_other_atoms_are_left_out():
    bulk, calculator = pytest.importorskip("ase.build").bulk, random_potential().calculator()
    images, energies = [bulk("Ti", "bcc", spacing, cubic=True) for spacing in (3.0, 3.1, 3.1)], []
    images[1].rattle(0.01)
    for atoms in images:
        atoms.calc = calculator
        energies.append(atoms.get_potential_energy())
    images[2].translate([2, 0, 0])
    images[2].wrap()
    with pytest.warns(UserWarning, match=r"Frame 1 \(2 in all\) is not what its calculator last saw"):
        frames = three_body.Frames.from_ase(images)
    assert_array_equal(frames.energies, [np.nan, np.nan, energies[2]])
    assert frames.lacks_forces.tolist() == [True, True, False]


@pytest.mark.parametrize(
    "content",
    [
        XYZ.encode("utf-8-sig"),
        XYZ.encode("utf-16"),
        XYZ.encode("cp1252"),
        gzip.compress(XYZ.encode(), mtime=0),
        XYZ.replace("\n", "\r\n"),
        XYZ.replace(" ", "\t"),
        XYZ.rstrip(),
        XYZ.replace("\n2\n", "\n\n 2 \n") + "\n\n",
        XYZ.replace("-100000.0", "-1E+5").replace("=-1.5", ' = "-1.5"').replace("2.50000", "0.25D+01"),
        XYZ.replace("Lattice", "lattice").replace("energy", "Energy").replace("forces", "force").replace("Mo", "MO"),
        XYZ.replace('"3 0 0 0 3 0 0 0 3"', "[[3, 0, 0], [0, 3, 0], [0, 0, 3]]").replace('"F F F"', "[F, F, F]"),
    ],
    ids=range(11),
)
def test_xyz_as_people_save_it(tmp_path, content):
    clean = read_xyz(written(tmp_path / "clean.xyz", XYZ))
    assert clean.energies.tolist() == [-1.5, -1e5] and clean.pbc.sum(axis=1).tolist() == [3, 0]
    assert_same_frames(read_xyz(written(tmp_path / "mes données.xyz", content)), clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (XYZ[:-3], r"frame 2 \(line 5\): is cut short inside its last number"),
        (XYZ[:-17], "frame 2.*Atom 2 has 5 columns, not 7"),
        (XYZ[: XYZ.index("Mo")], "frame 2.*cut short, with 1 of 2 atoms"),
        (gzip.compress(XYZ.encode(), mtime=0)[:-5], "frame 2.*gzip data is damaged or cut short"),
        ("1" + XYZ[1:], "frame 2.*not its number of atoms"),
        (XYZ.replace("-1.5 ", "-1,5 "), "frame 1.*has a comma"),
        (XYZ.replace("config_type", "ENERGY"), "frame 1.*'ENERGY' twice"),
        (XYZ.replace("Mo", "Xx"), "frame 2.*Unknown species 'Xx'"),
        (XYZ.replace("2.50000", "nan"), "frame 2.*NaN"),
        (XYZ.replace("F F F", "T T T"), "frame 2 is periodic, but its cell has no volume"),
        ("", "has no frames"),
        ("1\n\nW 0 0 0\nVEC1 3 0 0\n", "frame 1.*VEC lines"),
        (XYZ.replace("config_type=bulk", "Bob's energy=2"), "frame 1.*'energy' twice"),
        (XYZ.replace("3 0 0 0 3", "3,5 0 0 0 3"), "frame 1.*Lattice holds '3,5', which has a comma"),
        (XYZ.replace("2.50000", "2,5"), "frame 2.*A position holds '2,5', which has a comma"),
    ],
    ids=range(15),
)
def test_a_bad_xyz_file_names_the_frame(tmp_path, content, message):
    with pytest.raises(InputError, match=f"bad.xyz: {message}"):
        read_xyz(written(tmp_path / "bad.xyz", content))


def test_frames_keep_their_place_in_the_file():
    frames = random_frames(count=6)
    assert [len(batch) for batch in frames.batches(1)] == [1] * 6
    with pytest.raises(InputError, match="Frame 5 has no energy"):
        frames[2:][[2, 0]].require_energies()


@pytest.mark.parametrize("name", ["frames.xyz", "model.json", "model.uf3"])
@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 30), st.text('0123456789-.e,:"[]{}#= \nWT', max_size=4)), max_size=3
    )
)
def test_any_damage_gives_a_result_or_an_input_error(tmp_path, name, edits):
    text = (FIXTURES / name).read_text()
    for where, length, new in edits:
        at = int(where**2 * len(text))
        text = text[:at] + new + text[at + length :]
    with contextlib.suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        path = written(tmp_path / name, text)
        assert np.isfinite(
            read_xyz(path).positions if name.endswith("xyz") else Potential.load(path).coefficients
        ).all()
