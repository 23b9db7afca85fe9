"""Structure files as people have them, through the readers and the two commands."""

import csv
import gzip
import json
import re
import sys
import warnings
from contextlib import suppress

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from pliant import InputError, cli
from pliant.commands.clashes import clashes
from pliant.solvers.molecular import _structure_file, elastic_network, nonbonded
from pliant.solvers.molecular.structure import read_structure

CELL = "CRYST1   20.000   20.000   20.000  90.00  90.00  90.00 P 1 21 1\n"


def atom(name, residue, number, xyz, element, record="ATOM", chain="A", altloc=" ", insertion=" "):
    padded = name if len(element) == 2 or len(name) == 4 else f" {name}"
    place = "".join(f"{x:8.3f}" for x in xyz)
    label = f"{padded:4}{altloc}{residue:>3} {chain}{number:4}{insertion}"
    return f"{record:6}    1 {label}   {place}  1.00 20.00{element:>12}\n"


def helix(n=12, chain="A", shift=0.0):
    points = [(2.3 * np.cos(1.745 * i) + shift, 2.3 * np.sin(1.745 * i), 1.5 * i) for i in range(n)]
    return "".join(atom("CA", "ALA", i + 1, xyz, "C", chain=chain) for i, xyz in enumerate(points))


ODD_RESIDUES = (
    atom("CA", "GLY", 50, (0, 0, 0), "C")
    + atom("HA12", "GLY", 50, (0, 1, 0), "H")
    + atom("CA", "SER", 50, (3.8, 0, 0), "C", insertion="A", altloc="B")
    + atom("CA", "THR", 50, (3.9, 0, 0), "C", insertion="A", altloc="A")
    + atom("CA", "MSE", 51, (7.6, 0, 0), "C", "HETATM")
    + atom("SE", "MSE", 51, (7.6, 3, 0), "SE", "HETATM")
    + atom("CA", "ZZQ", 52, (11.4, 0, 0), "C", "HETATM")
    + atom("CD", "LYS", 53, (14, 0, 0), "C")
    + atom("CA", "HID", 60, (20, 0, 0), "C")
    + atom("CA", "CA", 101, (0, 9, 0), "CA", "HETATM")
    + atom("CA", "LIG", 102, (9, 9, 0), "C", "HETATM")
    + atom("CA", "GLU", 103, (18, 9, 0), "C", "HETATM")
    + atom("O", "HOH", 104, (0, 0, 9), "O", "HETATM")
    + atom("N", "GLY", 50, (-1.4, 0, 0), "N")
)


def by_line(change):
    return lambda text: "".join(
        f"{change(line) if line.startswith(('ATOM', 'HETATM')) else line}\n" for line in text.splitlines()
    )


def to_cif(text):
    structure = gemmi.read_pdb_string(text)
    structure.setup_entities()
    return structure.make_mmcif_document().as_string()


def edited_cif(change):
    def edit(text):
        document = gemmi.cif.read_string(to_cif(text))
        change(document[0])
        return document.as_string()

    return edit


def with_scale(text, matrix, origin):
    rows = [f"SCALE{i + 1}    {''.join(f'{x:10.6f}' for x in matrix[i])}{origin[i]:15.5f}\n" for i in range(3)]
    return re.sub(r"(SCALE.*\n){3}", "".join(rows), text)


def in_segment(text, name):
    return by_line(lambda line: f"{line[:21]} {line[22:72]}{name}{line[76:]}")(text)


def quote_numbers(block):
    for tag in ("_atom_site.Cartn_x", "_cell.length_a", "_atom_site.auth_seq_id"):
        column = block.find_values(tag)
        for row, value in enumerate(column):
            column[row] = f"'{value}'"


FORMS = {
    "gzip without the suffix": lambda text: gzip.compress(text.encode()),
    "crlf and a mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: f"REMARK   1 Ångström\n{text}".encode("cp1252"),
    "no elements": by_line(lambda line: line[:54]),
    "no elements, names flush left": by_line(lambda line: line[:12] + line[12:16].strip().ljust(4) + line[16:66]),
    "old line numbers": by_line(lambda line: line[:72].ljust(72) + "1ABC1234"),
    "overflowed serials": by_line(lambda line: line[:6] + "*****" + line[11:]),
    "mmcif": to_cif,
    "mmcif, quoted numbers": edited_cif(quote_numbers),
    "mmcif, the newer space group tag": lambda text: to_cif(text).replace(
        "_symmetry.space_group_name_H-M", "_space_group.name_H-M_alt"
    ),
    "a placeholder's scale": lambda text: with_scale(text, np.eye(3), np.zeros(3)),
    "four-letter residue names": lambda text: re.sub(r"(?m)^(ATOM.{13}LYS) ", r"\1H", text),
    "mmcif, no elements": edited_cif(
        lambda b: b.find_loop("_atom_site.id").get_loop().remove_column("_atom_site.type_symbol")
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="my prötein.pdb"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def pliant(monkeypatch, capsys):
    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["pliant", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(data, saved, form):
    path = data / "nonbonded" / "1orc.pdb.gz"
    clean, other = nonbonded.read(path), nonbonded.read(saved(FORMS[form](gzip.decompress(path.read_bytes()).decode())))
    for column in ("xyz", "element", "name", "altloc", "chain", "number", "insertion"):
        np.testing.assert_array_equal(getattr(other.atoms, column), getattr(clean.atoms, column))
    assert other.contacts.nll(other.xyz) == clean.contacts.nll(clean.xyz)


@pytest.mark.parametrize("form", [str, FORMS["no elements"], FORMS["no elements, names flush left"]])
def test_what_counts_as_a_node(saved, form):
    path = saved(form(ODD_RESIDUES))
    assert " ".join(read_structure(path).element) == "C H C C C Se C C C Ca C C O N"
    nodes = elastic_network.read_nodes(path)
    assert nodes.labels == ["A:50", "A:50A", "A:51", "A:52", "A:60"]
    assert nodes.xyz[:, 0].tolist() == [0, 3.8, 7.6, 11.4, 20]


def test_models_and_chains(saved):
    first, second = helix() + helix(5, "B", 9), helix(4, shift=1)
    path = saved(f"MODEL        1\n{first}ENDMDL\nMODEL        2\n{second}ENDMDL\n")
    sizes = [len(elastic_network.read_nodes(path, **options)) for options in ({}, {"model": 2}, {"chains": "B"})]
    assert sizes == [17, 4, 5]
    for options, message in (({"model": 3}, "no model 3"), ({"chains": ["C"]}, "no chain 'C'")):
        with pytest.raises(InputError, match=message):
            elastic_network.read_nodes(path, **options)
    with pytest.raises(InputError, match=r"names nodes \[0, 12\]"):
        elastic_network.read_nodes(path).index("1")
    assert len(elastic_network.read_nodes(saved(helix(chain=" ") + "TER\n" + helix(chain=" ", shift=9)))) == 24


def test_residue_numbers_past_four_digits(saved):
    path = saved(helix(2).replace("A   1", "AA000").replace("A   2", "A271a"))
    assert read_structure(path).number.tolist() == [10_000, 10_010]


def test_cells(saved):
    placeholder = "CRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1\n"
    assert [len(nonbonded.read(saved(cell + helix())).rotations) for cell in ("", placeholder, CELL)] == [1, 1, 2]
    assert nonbonded.read(saved(placeholder + helix())).ortho is None
    unknown = saved(CELL.replace("P 1 21 1", "Q 9") + helix())
    with pytest.raises(InputError, match="space group 'Q 9' is unknown"):
        nonbonded.read(unknown)
    assert nonbonded.read(unknown, symmetry=False).ortho is None
    with pytest.raises(InputError, match="no volume"):
        nonbonded.read(saved(CELL.replace("90.00", " 0.50", 1).replace("90.00", "10.00", 1) + helix()))


@pytest.mark.parametrize(
    "cell, group, count",
    [
        ("30 30 30 80 80 80", "R 3", 3),
        ("30 30 50 90 90 120", "R 3", 9),
        ("30 30 50 90 90 120", "H 3 2", 18),
        ("30 35 50 90 110 90", "P 21", 2),
        ("30 30.05 50 90 90 90", "P43212", 8),
        ("30 35 50 90 90 110", "P 21", None),
        ("30 35 50 90 90 90", "P 43", None),
        ("30 30 30 80 80 80", "R 3:H", None),
    ],
)
def test_the_cell_picks_the_setting_and_must_fit_it(saved, cell, group, count):
    path = saved(
        "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} ".format(*map(float, cell.split())) + f"{group}\n" + helix()
    )
    if count:
        assert len(read_structure(path).symmetry()[1]) == count
    else:
        with pytest.raises(InputError, match="does not fit the space group"):
            nonbonded.read(path)


def with_operators(form, triplets, cell=CELL):
    if form == "triplets":
        return "".join(f"REMARK 290 {k:7}555   {t.upper()}\n" for k, t in enumerate(triplets, 1)) + cell + helix()
    if form == "matrices":
        rows = [(k, *row) for k, t in enumerate(triplets, 1) for row in enumerate(gemmi.Op(t).float_seitz()[:3], 1)]
        numbers = "{:10.6f}{:10.6f}{:10.6f}{:15.5f}".format
        return "".join(f"REMARK 290   SMTRY{i}{k:4}{numbers(*r[:3], 20 * r[3])}\n" for k, i, r in rows) + cell + helix()
    return to_cif(cell + helix()) + f"loop_\n{form}\n" + "".join(f"'{t}'\n" for t in triplets)


LISTINGS = ["triplets", "matrices", "_space_group_symop.operation_xyz", "_symmetry_equiv.pos_as_xyz"]


@pytest.mark.parametrize("form", LISTINGS)
def test_a_files_own_operators_overrule_its_space_groups_name_and_are_written(saved, tmp_path, form):
    shifted = ["-x+1/2, y+1/2, -z", "x, y, z"]  # P 1 21 1, about another origin
    with pytest.warns(UserWarning, match="2 symmetry operators are not those of its space group 'P 1 21 1'"):
        crystal = nonbonded.read(saved(with_operators(form, shifted)))
        for name in ("out.pdb", "out.cif"):
            crystal.atoms.write(tmp_path / name)
            assert read_structure(tmp_path / name).symmetry()[3] == ["x,y,z", "-x+1/2,y+1/2,-z"]
    assert crystal.translations.tolist() == [[0, 0, 0], [0.5, 0.5, 0]]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert len(read_structure(saved(with_operators(form, ["x,y,z", "-x,y-1/2,-z"]))).symmetry()[1]) == 2
        unnamed = saved(with_operators(form, shifted, CELL.replace("P 1 21 1", "Q 9")))
        assert read_structure(unnamed).symmetry()[2].tolist() == crystal.translations.tolist()


@pytest.mark.parametrize("form", LISTINGS)
def test_operators_that_are_no_group_are_refused(saved, form):
    path = saved(with_operators(form, ["x,y,z", "-y,x,z"]))
    with pytest.raises(InputError, match="form no group"):
        nonbonded.read(path)
    assert nonbonded.read(path, symmetry=False).ortho is None


def test_a_hall_symbol_overrules_the_name_and_a_garbled_operator_is_refused(saved):
    with pytest.warns(UserWarning, match="not those of its space group"):
        hall = read_structure(saved(to_cif(CELL + helix()) + "_space_group.name_Hall 'P 2c'\n"))
        assert hall.symmetry()[3] == ["x,y,z", "-x,-y,z+1/2"]
    with pytest.raises(InputError, match="operators cannot be read"):
        nonbonded.read(saved(with_operators("triplets", ["x,y,z", "-x,q,-z"])))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["1orc", "5wkd"])
def test_the_matrices_of_a_deposited_file_agree_with_its_name(data, saved, name):
    text = gzip.decompress((path := data / "nonbonded" / f"{name}.pdb.gz").read_bytes()).decode()
    only_matrices = saved(re.sub(r"REMARK 290 +\d+555.*\n", "", text))
    assert read_structure(only_matrices).symmetry()[3] == read_structure(path).symmetry()[3]


@pytest.mark.parametrize("tag", ["length_b", "angle_gamma"])
def test_part_of_a_cell_is_not_taken_for_none(saved, tmp_path, tag):
    path = saved(re.sub(f"_cell.{tag}.*\n", "", to_cif(CELL + helix())))
    with pytest.raises(InputError, match="lacks a length or an angle"):
        nonbonded.read(path)
    nonbonded.read(path, symmetry=False).atoms.write(tmp_path / "out.pdb")
    assert read_structure(tmp_path / "out.pdb").symmetry() is None


@pytest.mark.parametrize("turn, out", [((0, 0, 0), "out.pdb"), ((0.3, 0.5, 0.2), "out.cif")])
def test_scale_records_turn_and_shift_the_crystal(data, saved, tmp_path, turn, out):
    path, rotation, shift = data / "nonbonded" / "1orc.pdb.gz", Rotation.from_rotvec(turn), np.array([5.0, 3, 2])

    def move(line):
        point = rotation.apply([float(line[at : at + 8]) for at in (30, 38, 46)]) + shift
        return line[:30] + "".join(f"{x:8.3f}" for x in point) + line[54:]

    clean = nonbonded.read(path)
    scale = np.linalg.inv(rotation.as_matrix() @ clean.ortho)
    text = with_scale(by_line(move)(gzip.decompress(path.read_bytes()).decode()), scale, -scale @ shift)
    moved = nonbonded.read(saved(text))
    moved.atoms.write(tmp_path / out)
    for other in (moved, nonbonded.read(tmp_path / out)):
        assert other.contacts.repulsion(other.xyz) == pytest.approx(clean.contacts.repulsion(clean.xyz), rel=3e-3)


def test_each_model_has_its_own_cell(saved):
    path = saved("".join(f"{CELL.replace('20.', f'2{k}.')}MODEL     {k:4}\n{helix()}ENDMDL\n" for k in (1, 5, 7)))
    assert [read_structure(path, model).cell[0] for model in (None, 1, 5, 7)] == [21, 21, 25, 27]


def test_atoms_after_the_end_are_not_dropped_in_silence(saved):
    with pytest.warns(UserWarning, match="line 13: the atoms after END"):
        assert len(read_structure(saved(helix() + "END\n" + helix(chain="B", shift=9)))) == 12


def test_clashes_doubts_a_box_and_missing_copies(saved, capsys):
    turn = "".join(f"MTRIX{i + 1}   2{''.join(f'{x:10.6f}' for x in np.eye(3)[i - 1])}{0:15.5f}\n" for i in range(3))
    text = "EXPDTA    ELECTRON MICROSCOPY\n" + CELL + turn + helix()
    for content in (text, to_cif(text)):
        clashes(saved(content))
        assert re.search("(?s)may be a mere box.*1 more copies", capsys.readouterr().err)
    clashes(saved(text), symmetry=False)
    clashes(saved("EXPDTA    X-RAY DIFFRACTION\n" + CELL + helix()))
    assert not capsys.readouterr().err


def test_two_letter_chains_stay(saved):
    text = helix(2).replace("ALA A   1", "LYSHA   1").replace("ALA A   2", "ALAHA   2")
    assert elastic_network.read_nodes(saved(text)).labels == ["HA:1", "HA:2"]


def test_the_columns_of_a_name_tell_metals_in_ligands(saved):
    sites = [("CO", "B12", "CO"), ("N21", "B12", "N"), ("CA1", "OEX", "CA"), ("O1", "OEX", "O"), ("CU1", "CUA", "CU")]
    sites += [("PB", "ATP", "P"), ("HO2'", "ATP", "H"), ("DB21", "ATP", "D"), ("NA", "HEM", "N")]
    text = "".join(atom(name, residue, 1, (0, 0, 0), element, "HETATM") for name, residue, element in sites)
    assert " ".join(read_structure(saved(FORMS["no elements"](text))).element) == "Co N Ca O Cu P H D N"
    assert " ".join(read_structure(saved(FORMS["no elements, names flush left"](text))).element[4:]) == "Cu P H D N"


def test_pseudo_atoms_and_deuterium_do_not_clash(saved):
    sites = [("CB", "C"), ("QB", "Q"), ("LP1", ""), ("DB1", "D")]
    text = "".join(atom(name, "ALA", 1, (0.3 * k, 0, 0), element) for k, (name, element) in enumerate(sites))
    assert nonbonded.read(saved(text)).atoms.name.tolist() == ["CB"]


@pytest.mark.parametrize("form", [str, to_cif])
def test_a_free_modified_amino_acid_is_no_node(saved, form):
    inside, free = (atom("CA", "ORN", number, (9, number, 0), "C", "HETATM") for number in (20, 100))
    assert elastic_network.read_nodes(saved(form(helix() + inside + "TER\n" + free))).labels[-2:] == ["A:12", "A:20"]


@pytest.mark.parametrize("out", ["out.pdb", "out.cif"])
@pytest.mark.parametrize("second", ["TER\n" + helix(3, shift=9), helix(3, shift=9)], ids=["ter", "wrapped"])
def test_residues_that_share_a_number_are_written_apart(saved, tmp_path, second, out):
    atoms = read_structure(saved(helix(3) + second))
    atoms.write(tmp_path / out, b_factors=np.arange(6.0))
    np.testing.assert_array_equal(read_structure(tmp_path / out).xyz, atoms.xyz)
    sites = sorted(gemmi.read_structure(str(tmp_path / out))[0].all(), key=lambda site: site.atom.serial)
    assert [site.atom.b_iso for site in sites] == list(range(6))


def test_a_written_file_invents_and_loses_nothing(saved, tmp_path):
    read_structure(saved(CELL[:54] + "\n" + FORMS["no elements"](helix(1)))).write(tmp_path / "out.pdb")
    written = gemmi.read_structure(str(tmp_path / "out.pdb"))
    assert (written.spacegroup_hm, written[0][0][0][0].occ) == ("", 1)
    segments = in_segment(helix(1), "PROA") + in_segment(helix(1, shift=9), "PROB")
    read_structure(saved(segments)).write(tmp_path / "out.cif")
    assert elastic_network.read_nodes(tmp_path / "out.cif").labels == ["PROA:1", "PROB:1"]
    with pytest.raises(InputError, match="too long for the PDB format"):
        read_structure(saved(to_cif(helix()).replace(" CA ", " C1234 "))).write(tmp_path / "out.pdb")


def test_a_metal_link_is_a_bond_unless_it_leads_to_a_mate(saved):
    atoms = atom("SG", "CYS", 1, (0, 0, 0), "S") + atom("ZN", "ZN", 2, (2.3, 0, 0), "ZN", "HETATM")
    link = "LINK         SG  CYS A   1                ZN    ZN A   2     1555   {}  2.30\n"
    bonds = [nonbonded.read(saved(head + atoms)).bonds.tolist() for head in ("", link.format(1555), link.format(2555))]
    assert bonds == [[], [[0, 1]], []]
    unmarked = link[:59] + "\n" + atoms.replace("   2.300", "  12.300")
    segments = in_segment(atoms, "PROA") + in_segment(atoms.replace("   0.000  1", "  30.000  1"), "PROB")
    assert not len(nonbonded.read(saved(unmarked)).bonds)
    assert nonbonded.read(saved(link.format(1555).replace(" A ", "   ") + segments)).bonds.tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "no ATOM"),
        ("<html>404</html>", "no ATOM"),
        ("data_x\n_cell.length_a 5\n", "no ATOM"),
        ("data_x\nloop_\n_a.b\n_a.c\n1\n", "not valid PDB or mmCIF"),
        (helix()[:-40], "line 12: expected x, y and z.*cut short"),
        (helix().replace(".", ","), "line 1: .*not a comma"),
        (helix().replace("   2.300", "     nan"), "line 1: expected x, y and z"),
        (helix().replace("A   3", "A   ?"), "line 3: expected a residue number"),
        (" " + helix(), "line 1: the atom record is indented"),
        (CELL.replace(".", ",") + helix(), "line 1: expected the cell"),
        (to_cif(helix()).replace(" 2.3 ", " ? "), "row 1 of _atom_site.Cartn_x"),
        (gzip.compress(helix().encode())[:-20], "gzip data is damaged"),
        (gzip.compress(b" " * 200_000), "larger than the limit"),
        (atom("O", "HOH", 1, (0, 0, 0), "O"), "no amino acid"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_unreadable_files_name_the_cause(saved, monkeypatch, content, message):
    monkeypatch.setattr(_structure_file, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match=f"prötein.pdb.*{message}"):
        elastic_network.read_nodes(saved(content))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    cif=st.booleans(), place=st.floats(0, 1), cut=st.integers(0, 90), text=st.text("\n\t ?.,'-e09AÅ_#\0", max_size=4)
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, cif, place, cut, text):
    whole = to_cif(CELL + ODD_RESIDUES) if cif else CELL + ODD_RESIDUES
    path, at = tmp_path_factory.getbasetemp() / "damaged", int(place * len(whole))
    path.write_text(whole[:at] + text + whole[at + cut :], encoding="utf-8")
    with suppress(InputError):
        assert np.isfinite(elastic_network.read_nodes(path).xyz).all()
    with suppress(InputError):
        found = nonbonded.read(path)
        assert np.isfinite(found.contacts.nll(found.xyz))


def test_a_missing_package_names_its_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "gemmi", None)
    with pytest.raises(InputError, match=r"pip install .*molecules"):
        read_structure(saved(helix()))


def test_hydrogens_move_with_their_atoms(saved, tmp_path):
    heavy = nonbonded.read(saved(ODD_RESIDUES)).atoms
    heavy.write(tmp_path / "moved.cif.gz", xyz=heavy.xyz + [0, 0, 2])
    moved = read_structure(tmp_path / "moved.cif.gz")
    assert len(moved) == 14 and moved.xyz[moved.element == "H"].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("name, out", [("1orc.pdb.gz", "relaxed.cif"), ("1a8o.cif.gz", "relaxed.pdb")])
def test_clashes_command(data, tmp_path, pliant, name, out):
    path, reference = data / "nonbonded" / name, np.load(data / "nonbonded" / f"{name[:4]}.npz")
    report = json.loads(pliant("clashes", path, "--json", "--relax", tmp_path / out, "--steps", 50))
    assert report["nll"] == pytest.approx(reference["default_nll"], rel=1e-10)
    assert (report["n_pairs"], len(report["clashes"])) == (len(reference["pairs"]), reference["default_n_active"])
    again = json.loads(pliant("clashes", tmp_path / out, "--json"))
    assert again["symmetry"] and again["n_atoms"] == report["n_atoms"] and report["relaxed"]["rmsd"] < 0.2
    assert again["repulsion"] == pytest.approx(report["relaxed"]["repulsion"], rel=0.01)
    assert again["repulsion"] < report["repulsion"] / 20
    lines = pliant("clashes", path, "--top", 3).splitlines()
    assert len(lines) == 7 and report["clashes"][0]["atom_i"] in lines[4]


def test_flexibility_command(data, tmp_path, pliant):
    path, reference = data / "elastic-network" / "1ubi.pdb.gz", np.load(data / "elastic-network" / "1ubi.npz")
    for setting, options in (("b", ["--cutoff", 15, "--modes", 20]), ("c", ["--cutoff", 13, "--exponent", 2])):
        pliant("flexibility", path, "--out", tmp_path / "ubi.csv", *options)
        table = np.genfromtxt(tmp_path / "ubi.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
        assert table.dtype.names == ("chain", "residue", "name", "dfi", "pct_dfi")
        np.testing.assert_allclose(table["dfi"], reference[f"{setting}_dfi"], rtol=1e-9)
        np.testing.assert_array_equal(table["pct_dfi"], reference[f"{setting}_dfi_percentile"])
    residues = gemmi.read_structure(str(tmp_path / "ubi_dfi.pdb"))[0][0]
    colors = [residue[-1].b_iso for residue in residues]
    np.testing.assert_allclose(colors[:76], 100 * table["dfi"] / table["dfi"].max(), atol=0.006)
    assert not any(colors[76:]) and np.asarray(Image.open(tmp_path / "ubi_dfi.png")).std() > 0


def test_names_stay_text_in_the_table(saved, tmp_path, pliant):
    path = saved(helix(chain="=").replace("ALA", "@A1").replace("=   1", "=  -1").replace("=   2", "=   0"))
    report = json.loads(pliant("flexibility", path, "--out", tmp_path / "t.csv", "--csv-only", "--json"))
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1][:3] == ["'=", "-1", "'@A1"]
    assert report["residues"][0]["chain"] == "=" and report["files"] == [str(tmp_path / "t.csv")]


def test_failed_commands_write_nothing(saved, tmp_path, pliant):
    path, out = saved(helix() + helix(chain="B", shift=60)), tmp_path / "t.csv"
    long_names = saved(to_cif(helix()).replace("ALA", "A1ABC"), "long.cif")
    for arguments, message in (
        (["flexibility", path, "--out", out], "disconnected, in 2 pieces"),
        (["flexibility", path, "--out", out, "--colored", path], "would be overwritten"),
        (["flexibility", path, "--out", tmp_path / "t.png"], "--out names the table"),
        (["flexibility", path, "--out", out, "--plot", tmp_path / "p.doc"], "no known format"),
        (["flexibility", path, "--out", tmp_path / "no" / "t.csv"], "does not exist"),
        (["flexibility", long_names, "--out", out, "--colored", tmp_path / "c.pdb"], "too long for the PDB format"),
        (["clashes", tmp_path / "absent.pdb"], "cannot be read"),
        (["clashes", path, "--relax", tmp_path / "r.xyz"], "no known format"),
        (["clashes", path, "--relax", path], "would be overwritten"),
    ):
        assert message in pliant(*arguments, code=2)
    assert set(tmp_path.iterdir()) == {path, long_names}
    assert "12 zero modes dropped" in pliant("flexibility", path, "--out", out, "--rigid", "auto")
