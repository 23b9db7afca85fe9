import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from three_body_cases import MILD, labelled_frames, random_potential

from pliant import cli
from pliant.solvers.molecular import three_body

SETTINGS = """version: 1
basis:
  pairs: {r_min: 1, r_max: 4, intervals: 4}
  triplets: {r_min: 1, r_max: [3.2, 3.2, 6.4], intervals: [2, 2, 3]}
  leading_trim: {2: 0, 3: 0}
kappa: "0.8"
regularisation: {ridge_1b: &r 1e-5, ridge_2b: *r, ridge_3b: *r, curvature_2b: 1E-5, curvature_3b: *r}
frame_weights: {open: 0.5}
"""
INPUTS = ["settings.yaml", "test.xyz", "train.xyz"]


@pytest.fixture
def pliant(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with settings and frames, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    three_body.write_xyz("train.xyz", labelled_frames())
    three_body.write_xyz("test.xyz", labelled_frames(seed=1, count=10))
    Path("settings.yaml").write_text(SETTINGS, encoding="utf-16")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["pliant", "potential", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_fit_eval_export(pliant, device):
    pytest.importorskip("matplotlib")
    fit = "fit train.xyz --settings settings.yaml --test test.xyz --out m.json --cache cache"
    code, out, err = pliant(f"{fit} --plot p.png --json")
    report = json.loads(out)
    assert code == 0 and "Fitting" in err and report["status"][f"{device}_assembly_used"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    frames = labelled_frames().weighted({"open": 0.5})
    expected = three_body.fit(random_potential().basis, frames, kappa=0.8, regularisation=MILD)
    assert_allclose(three_body.Potential.load("m.json").coefficients, expected.coefficients, atol=1e-7)
    again = pliant(fit)[1]
    assert f"{device} assembly used: no" in again and f"{report['test']['force_rmse']:.5f}" in again

    errors = json.loads(pliant("eval m.json test.xyz --json --out predicted.xyz")[1])
    assert errors["energy_rmse"] == pytest.approx(report["test"]["energy_rmse"], rel=1e-5)
    assert three_body.read_xyz("predicted.xyz").energies.tolist() == errors["energies"]
    code, out, err = pliant("export m.json m.uf3")
    assert code == 0 and "pair_coeff * * m.uf3 Ti Ni" in out and re.match("warning: .*drops the one-body offsets", err)
    assert json.loads(pliant("eval m.uf3 test.xyz --json")[1])["force_rmse"] == pytest.approx(errors["force_rmse"])


def test_train_resumes_and_refines(pliant):
    def error(options):
        line = f"train train.xyz --settings settings.yaml --json {options}"
        return json.loads(pliant(line)[1])["train"]["force_rmse"]

    early = error("--steps 5 --checkpoint run.ckpt --out early.json")
    resumed = error("--steps 15 --checkpoint run.ckpt --resume --out m.json")
    assert early > resumed == pytest.approx(error("--steps 15 --out m.json"), rel=1e-6)
    assert error("--steps 0 --start early.json --out m.json") == pytest.approx(early)


@pytest.mark.parametrize(
    ("settings", "change", "options", "message"),
    [
        (SETTINGS, {"energies": [1, 1, np.nan] + [1] * 7}, "", "test.xyz: frame 3 has no energy"),
        (SETTINGS, {"numbers": 74}, "", "test.xyz: frame 1: atom 1 is W, a species unknown"),
        (SETTINGS.replace("kappa", "kapa"), {}, "", "settings.yaml, line 6: kapa.*Did you mean 'kappa'"),
        (SETTINGS.replace('"0.8"', "0,8"), {}, "", "line 6: kappa.*decimal comma"),
        (SETTINGS.replace("r_max: 4", "r_max: 0.5"), {}, "", "line 2: basis: Block 'Ti-Ti': r_min is 1"),
        (SETTINGS.replace("open", "opne"), {}, "", "line 8: frame_weights.*Did you mean 'open'"),
        (SETTINGS + "runtime: {feature_cache: Disk}", {}, "", "has no folder"),
        (SETTINGS, {}, "--plot nowhere/p.png", "the folder nowhere does not exist"),
        (SETTINGS, {}, "--backend fast", "auto, taichi, reference"),
    ],
    ids=range(9),
)
def test_bad_input_exits_2_and_writes_nothing(pliant, settings, change, options, message):
    frames = labelled_frames(seed=1, count=10)
    change = {key: np.broadcast_to(value, getattr(frames, key).shape) for key, value in change.items()}
    three_body.write_xyz("test.xyz", replace(frames, **change))
    Path("settings.yaml").write_text(settings)
    code, out, err = pliant(f"fit train.xyz --settings settings.yaml --test test.xyz --out m.json {options}")
    assert code == 2 and not out and re.search(message, err)
    assert sorted(path.name for path in Path().iterdir()) == INPUTS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval m.json test.xyz --out ./test.xyz", "would be overwritten"),
        ("eval test.xyz m.json", "test.xyz: holds frames"),
        ("train train.xyz --settings settings.yaml --out n.json --resume", "--checkpoint"),
    ],
)
def test_misplaced_files_are_refused(pliant, line, message):
    random_potential().save("m.json")
    code, _, err = pliant(line)
    assert code == 2 and message in err
