"""Scans as scanners, CloudCompare, pandas and spreadsheets write them."""

import numpy as np
import pytest

import pliant
from pliant.engine.geometry import point_files

POINTS = np.random.default_rng(0).normal(size=(9, 3)).round(4)


def read(tmp_path, head, row, tail="", suffix="csv", encoding="utf-8"):
    rows = "".join(row.format(k=k, x=x, y=y, z=z) + "\n" for k, (x, y, z) in enumerate(POINTS))
    (path := tmp_path / f"scan.{suffix}").write_text(head + rows + tail, encoding)
    return point_files.read_points(path)


@pytest.mark.parametrize(("suffix", "encoding"), [("csv", "utf-8-sig"), ("XYZ", "utf-8"), ("txt", "utf-16")])
@pytest.mark.parametrize(
    ("head", "row", "tail"),
    [
        ("", "{x} {y} {z}", ""),
        ("", "  {x:.6e}\t {y}  {z} 255 0 0", " \n"),
        ("", '"{x}","{y}","{z}"', ",,\n"),
        ("", "{x}, {y}, {z},", ""),
        ("z,y,x\n", "{z},{y},{x}", ""),
        (",x,y,z\n", "{k},{x},{y},{z}", ""),
        ("\tx\ty\tz\n", "{k}\t{x}\t{y}\t{z}", ""),
        ("sep=;\nid;nx;X (m);Y (m);Z (m);note\n", "{k};1;{x};{y};{z};seen twice", ""),
        ("# id x [m] y [m] z [m]\n", "{k} {x} {y} {z}", "# end\n"),
        ("//X,Y,Z,R,G,B\n9\n", "{x},{y},{z},1,2,3", ""),
        ("Scanned on 2 3 2024\n\ny x z\nm m m\n", "{y} {x} {z}", ""),
    ],
)
def test_a_table_gives_the_columns_x_y_and_z(tmp_path, head, row, tail, suffix, encoding):
    assert np.array_equal(read(tmp_path, head, row, tail, suffix, encoding), POINTS)


@pytest.mark.parametrize(
    ("head", "tail", "words"),
    [
        ("0,1 0,2 0,3\n", "", "on line 1. .* decimal points"),
        ("0,1;0,2;0,3\n", "", "on line 1. .* decimal points"),
        ("x y z\n", "0.1 0.2", "'0.1 0.2' on line 11"),
        ("x y z\n#N/A 0.1 0.2\n", "", "on line 2"),
        ("time x y\n", "", "Title three of them x, y and z"),
        ("id px py pz\n", "", "Title three of them x, y and z"),
    ],
)
def test_a_row_that_is_no_point_is_refused_with_its_line(tmp_path, head, tail, words):
    with pytest.raises(pliant.InputError, match=words):
        read(tmp_path, head, "{x} {y} {z}" + " 1" * ("id" in head), tail)


def test_too_many_points_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(point_files, "MAX_POINTS", 8)
    np.save(tmp_path / "a.npy", POINTS)
    for attempt in (lambda: point_files.read_points(tmp_path / "a.npy"), lambda: read(tmp_path, "", "{x} {y} {z}")):
        with pytest.raises(pliant.InputError, match="has 9 points, past the limit of 8"):
            attempt()


@pytest.mark.filterwarnings("ignore:.*not finite")
@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_line_is_refused_or_leaves_the_other_points_alone(tmp_path, seed):
    random, path = np.random.default_rng(seed), tmp_path / "scan.txt"
    separator = random.choice([",", ";", " ", "\t"])
    for _ in range(30):
        lines = [separator.join(map(str, row)) for row in [["x", "y", "z"], *POINTS.tolist()]]
        row, place = random.integers(1, len(lines)), random.integers(12)
        lines[row] = lines[row][:place] + random.choice(list(',; \t"#-.ex')) + lines[row][place + 1 :]
        path.write_text("\n".join(lines))
        try:
            found = point_files.read_points(path).tolist()
        except pliant.InputError as error:
            assert "on line" in str(error)
        else:
            assert all(point in found for point in np.delete(POINTS, row - 1, 0).tolist())
