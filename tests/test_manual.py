"""Runs the manual's examples, and keeps its references in step with the code."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer

import pliant
from pliant import cli, specs
from pliant.engine.description import yaml_file
from pliant.learning import Policy
from pliant.scenes.tasks import LiftCube

ROOT = Path(__file__).parents[1]
KEY_PAGES = ("docs/scenes.md", "docs/sensors.md", "docs/cloth.md")
ARCHITECTURE = "docs/architecture.md"


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def run_python(page):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    return names


def test_the_readme_runs():
    assert run_python("README.md")["sim"].time.tolist() == pytest.approx([0.25] * 4)


@pytest.mark.slow
def test_the_tutorial_runs_and_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("push.yaml").write_text(blocks("docs/tutorial.md", "yaml")[0], encoding="utf-8")
    for line in blocks("docs/tutorial.md", "sh")[0].splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True)
    assert Path("push.gif").exists()
    names = run_python("docs/tutorial.md")
    assert 0 < names["resistance"][0] < names["resistance"][1] < names["resistance"][2]
    assert abs(names["miss"]) < 1e-3
    assert names["after"] < names["before"] / 3


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/robots.md", "docs/from-genesis.md", "docs/outputs.md"])
def test_a_page_of_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (run_python(page)["sim"].time > 0).all()


@pytest.mark.slow
def test_both_engines_agree_on_the_page_for_mujocos_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python("docs/from-mujoco.md")
    assert float(names["sim"]["arm"].joint_positions[0]) == pytest.approx(names["data"].qpos[0], abs=2e-3)


@pytest.mark.slow
def test_the_page_on_learning_trains_its_own_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_python("docs/learning.md")["rewards"].shape == (16,)
    Path("push.py").write_text(blocks("docs/learning.md", "python")[0], encoding="utf-8")
    train = "pliant train push.py:PushCube --iterations 1 --n-envs 2"
    subprocess.run([sys.executable, "-m", *train.split()], check=True)
    assert Policy.read("runs/PushCube-ppo").n_actions == 3


def test_the_parts_of_scenes_in_the_manual_are_valid():
    parts = [yaml_file.parse(blocks(f"docs/{page}.md", "yaml")[0], page)[0] for page in ("learning", "outputs")]
    scene = pliant.Scene.load(LiftCube.scene_file).to_dict() | parts[0] | parts[1]
    for line in blocks("docs/materials.md", "yaml")[0].splitlines():
        cube = scene["entities"]["cube"] | yaml_file.parse(line, "materials")[0]
        pliant.Scene.from_dict(scene | {"entities": {"cube": cube}, "randomize": {}})
    assert list(pliant.Scene.from_dict(scene).randomize) == ["cube", "arm"]


def test_the_scene_that_the_manual_builds_from_classes_is_valid():
    assert list(run_python("docs/python.md")["scene"].entities) == ["ball"]


def test_the_laws_in_the_manual_run():
    with mock.patch.dict(pliant.materials.registry):
        assert run_python("docs/materials.md")["stress"].ravel().tolist() == pytest.approx([3] + [0] * 8)


def test_each_feature_has_the_function_and_the_test_that_the_manual_names():
    rows = re.findall(
        r"^\| [^|]+ \| `(\S+)` `(\w+)` \| (?:`(\S+)` `(\w+)`|The same)", text_of(ARCHITECTURE), re.MULTILINE
    )
    places = [row[:2] for row in rows] + [(f"tests/{file}", test) for _, _, file, test in rows if file]
    assert len(rows) > 15
    for file, name in places:
        assert re.search(rf"(def|class) {name}\b", text_of(file.replace("…", "solvers/molecular"))), (file, name)


def test_the_files_that_the_manual_names_exist():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = " ".join(text_of(page) for page in pages if page != ROOT / ARCHITECTURE)
    paths = re.findall(r"(?<![\w/])(?:tests|benches|examples|engine|solvers|materials|src)/[\w/]+\.py", text)
    assert paths and not [path for path in paths if not (ROOT / path).exists()]


def test_the_scenes_in_the_manual_are_valid():
    examples = [block for page in (*KEY_PAGES, "docs/tutorial.md") for block in blocks(page, "yaml")]
    assert len(examples) > 3
    for example in examples:
        pliant.Scene.from_dict(yaml_file.parse(example, "example")[0], pliant.scenes.path("grasp").parent)


def test_every_key_built_in_scene_and_option_is_in_the_manual():
    kinds = [pliant.Scene, *(getattr(specs, name) for name in specs.__all__ if name not in ("Atoms", "Ranges"))]
    wanted = {key for kind in kinds for key in kind.model_fields} | set(pliant.scenes.names())
    assert not wanted - set(re.findall(r"`(\w+)`", " ".join(map(text_of, KEY_PAGES))))
    commands, names = typer.main.get_command(cli.app).commands, ("run", "view", "check", "info", "train", "play")
    options = {word for name in names for p in commands[name].params for word in p.opts}
    wanted = {option for option in options if option.startswith("--")} | set(commands)
    assert not wanted - set(re.findall(r"`(?:pliant )?([-\w]+)", text_of("docs/commands.md")))


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([-\w./]+)(?:#[-\w]+)?\)", text_of(page))]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


def test_links_lead_to_headings():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\(([-\w./]*)#([-\w]+)\)", text_of(page)):
            headings = re.findall("^#+ (.*)", text_of(page.parent / target if target else page), re.MULTILINE)
            assert anchor in [re.sub(r"[^-\w ]", "", words.lower()).replace(" ", "-") for words in headings], page.name
