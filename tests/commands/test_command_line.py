import json
import os
import subprocess
import sys

import pytest
import torch

import pliant
from pliant import cli
from pliant.solvers.stepping import stepper

BALL = "dt: 0.01\nduration: 0.1\nentities:\n  bälle: {type: rigid, shape: {type: sphere, radius: 0.1}}\n"


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    """Runs a command in this process, where it may compile nothing: gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stepper, "kernel", lambda *_: pytest.fail("a kernel was compiled"))
    monkeypatch.setattr("warnings.formatwarning", cli.warnings.formatwarning)  # main replaces it
    (tmp_path / "ball.yaml").write_text(BALL, encoding="utf-8")
    (tmp_path / "bad.yaml").write_text(BALL.replace("radius", "radios"), encoding="utf-8")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["pliant", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capfd.readouterr()

    return run


def test_help_lists_the_commands_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pliant", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    for name in ("run", "check", "scenes", "schema", "info", "view", "clashes", "flexibility", "potential"):
        assert name in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "taichi", "numpy", "scipy", "mujoco", "pydantic"}


def test_a_run_needs_no_home_and_prints_nothing_but_its_json(tmp_path, device):
    (tmp_path / "ball.yaml").write_text(BALL, encoding="utf-8")
    line = [sys.executable, "-m", "pliant", "run", "ball.yaml", "--json", "--n-envs", "2", "--device", device]
    environment = {key: value for key, value in os.environ.items() if key not in ("HOME", "XDG_CACHE_HOME")}
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.returncode == 0 and "compiling" in done.stderr, done.stderr
    result = json.loads(done.stdout)
    assert (result["steps"], result["n_envs"], result["device"]) == (10, 2, device)
    # The exact fall, to within the first-order error of ten steps.
    assert result["entities"]["bälle"]["position"] == pytest.approx([0, 0, -9.81 * 0.1**2 / 2], rel=0.101)


def test_reports_are_json_on_request(command, device):
    def report(line):
        status, out, err = command(line)
        assert (status, err) == (0, "")
        return json.loads(out)

    expected = {"scene": "ball.yaml", "valid": True, "steps": 10, "entities": {"bälle": "rigid"}}
    assert report("check ball.yaml --json") == expected
    assert report("check grasp --json")["entities"]["arm"] == "robot"
    assert "Panda" in report("scenes --json")["grasp"]
    assert "entities" in report("schema")["required"]
    assert report(f"info --json --device {device}")["device"] == device
    assert command("--version") == (0, f"pliant {pliant.__version__}\n", "")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check bad.yaml", "bad.yaml, line 4: entities.bälle.shape.radios: unknown key. Did you mean 'radius'?"),
        ("run bad.yaml --json", "bad.yaml, line 4"),
        ("run gasp", "Did you mean 'grasp'?"),
        ("check missing.yaml", "missing.yaml: is neither a file nor a built-in scene"),
        ("check " + "a" * 300, "is neither a file nor a built-in scene"),
        ("run ball.yaml --device gpu", "Unknown device 'gpu'"),
        ("run ball.yaml --n-envs 0", "envs"),
        ("run ball.yaml --steps many", "--steps"),
        ("run ball.yaml --out film.avi", "film.avi"),
        ("run ball.yaml --out nowhere/a.png", "nowhere does not exist"),
        ("run ball.yaml --device {device} --n-envs 9999999", "9999999"),
        pytest.param(
            "run ball.yaml --device cuda",
            "'cuda' is not available",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_exits_2_before_anything_compiles(command, tmp_path, device, line, words):
    status, out, err = command(line.format(device=device))
    assert (status, out) == (2, "") and words in err and "Traceback" not in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.yaml", "ball.yaml"]


@pytest.mark.parametrize(
    ("error", "words"),
    [(pliant.SimulationError("Failure in environment 0"), "environment 0"), (MemoryError(), "memory")],
)
def test_a_failed_run_exits_1(command, monkeypatch, device, error, words):
    def fail(*_):
        raise error

    monkeypatch.setattr(pliant.Simulation, "step", fail)
    status, out, err = command(f"run ball.yaml --device {device}")
    assert (status, out) == (1, "") and words in err
