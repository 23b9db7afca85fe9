import functools
import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from three_body_cases import FIXTURES, MILD, SMALL, TUNGSTEN, labelled_frames, random_frames, random_potential

from pliant import InputError, SimulationError
from pliant.solvers.molecular import three_body
from pliant.solvers.molecular.three_body.learning import cache, runtime
from pliant.solvers.molecular.three_body.learning.checkpoint import Checkpoint
from pliant.solvers.molecular.three_body.learning.fitting import normal_equations
from pliant.solvers.molecular.three_body.learning.loss import penalty, shares
from pliant.solvers.molecular.three_body.learning.settings import Regularisation

BASIS = random_potential().basis
read = functools.cache(three_body.read_xyz)


def loss_of(potential, frames, kappa, regularisation):
    """The loss from the evaluator's predictions, with no features involved."""
    p, (alpha, beta), c = three_body.predict(potential, frames), shares(frames, kappa), potential.coefficients
    energies = frames.weights * (p.energies - frames.energies) / frames.sizes
    forces = np.repeat(frames.weights, frames.sizes)[:, None] * (p.forces - frames.forces)
    R = penalty(potential.basis, Regularisation(**regularisation))
    return alpha * np.sum(energies**2) + beta * np.nansum(forces**2) + c @ R @ c


def reference_fit(data, name):
    settings = json.loads((data / "three-body/fit.json").read_text())["fits"][name]
    frames = read(data / "three-body/w_train.xyz.gz").weighted(settings["frame_weights"])
    return settings, frames, {key: settings[key] for key in ("kappa", "regularisation")}


@pytest.mark.parametrize("assembly", ["taichi", "reference"])
def test_features_and_penalty_match_uf3(data, assembly):
    folder = data / "three-body"
    expected, basis = np.load(folder / "expected.npz"), three_body.Potential.load(folder / "tini_model.json").basis
    x, X = three_body.features(basis, read(folder / "tini_cases.xyz")[1], three_body.configure_fit(assembly=assembly))
    assert [1, 1] + [b.span.stop - b.span.start for b in basis.blocks] == expected["tini_block_sizes"].tolist()
    assert_allclose(x[0].cpu(), expected["tini_x"], rtol=0, atol=1e-9)
    assert_allclose(X.cpu(), expected["tini_X"], rtol=0, atol=1e-9)
    weights = Regularisation(**reference_fit(data, "all_terms")[2]["regularisation"])
    assert_allclose(penalty(basis, weights).toarray(), expected["tini_R"], rtol=1e-12, atol=1e-20)


def test_normal_equations_match_uf3(data):
    expected, basis = np.load(data / "three-body/fit.npz"), three_body.make_basis(["W"], **TUNGSTEN)
    sums = normal_equations(basis, reference_fit(data, "plain")[1], three_body.configure_fit().pipeline, None)
    assert_array_equal(basis.free, expected["free"])
    for actual, name in zip(sums, ["G_E", "b_E", "G_F", "b_F"], strict=True):
        assert_allclose(actual.cpu(), expected[name], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["plain", "all_terms", "weighted"])
def test_fit_reaches_the_errors_of_uf3(data, name):
    settings, frames, loss = reference_fit(data, name)
    potential = three_body.fit(three_body.make_basis(["W"], **TUNGSTEN), frames, **loss)
    for part, examples in ("train", frames), ("test", read(data / "three-body/w_test.xyz.gz")):
        errors = three_body.predict(potential, examples)
        assert [errors.energy_rmse, errors.force_rmse] == pytest.approx(
            list(settings[f"rmse_{part}"].values()), rel=1e-6
        )
    assert loss_of(potential, frames, **loss) == pytest.approx(settings["loss"], rel=1e-9)
    assert_array_equal(potential.covered, np.load(data / "three-body/fit.npz")["covered"])


def test_lbfgs_reaches_the_least_squares_loss_on_tungsten(data):
    settings, frames, loss = reference_fit(data, "plain")
    potential = three_body.train(three_body.make_basis(["W"], **TUNGSTEN), frames, **loss)
    assert loss_of(potential, frames, **loss) == pytest.approx(settings["loss"], rel=1e-9)


def test_features_reproduce_the_evaluator():
    potential, frames = random_potential(["H", "O", "Fe"], leading_trim=1), random_frames((1, 8, 26), count=12)
    expected = three_body.predict(potential, frames)
    x, X = (a.cpu().numpy() for a in three_body.features(potential.basis, frames))
    assert_allclose(x @ potential.coefficients, expected.energies, atol=1e-10)
    assert_allclose(X @ potential.coefficients, expected.forces, atol=1e-10)
    assert not x[:, potential.basis.trimmed].any() and not X[:, :, potential.basis.trimmed].any()


@pytest.mark.parametrize("known_forces", [1, 0.5, 0])
def test_fit_is_the_minimum_whatever_the_batches(monkeypatch, known_forces):
    frames = labelled_frames().weighted({"open": 0.5})
    known = np.repeat(np.arange(len(frames)) < known_forces * len(frames), frames.sizes)
    frames = replace(frames, forces=np.where(known[:, None], frames.forces, np.nan))
    whole = three_body.fit(BASIS, frames, regularisation=MILD)
    monkeypatch.setattr(runtime, "_ATOMS_A_BATCH", (20, 20))
    done = []
    assert_allclose(
        three_body.fit(BASIS, frames, regularisation=MILD, progress=done.append).coefficients,
        whole.coefficients,
        atol=1e-7,
    )
    assert len(done) > 5 and sum(done) == len(frames)
    step = 1e-3 * np.random.default_rng(0).normal(size=BASIS.size) * ~BASIS.trimmed
    down, best, up = (
        loss_of(three_body.Potential(BASIS, whole.coefficients + s * step), frames, 0.5, MILD) for s in (-1, 0, 1)
    )
    assert abs(up - down) < 1e-6 * (up - best)


def test_frozen_offsets_stay_zero():
    basis = three_body.make_basis(["Ti", "Ni"], **SMALL, offset_1b=False)
    assert three_body.fit(basis, labelled_frames(), regularisation=MILD).offsets == {"Ti": 0, "Ni": 0}
    assert three_body.train(basis, labelled_frames(), steps=3).offsets == {"Ti": 0, "Ni": 0}


def test_bad_fits_are_refused():
    frames = labelled_frames()
    with pytest.raises(InputError, match="singular: no frame reaches some coefficients of Ni-Ni"):
        sparse = three_body.make_basis(
            ["Ti", "Ni"], pairs=SMALL["pairs"], pair_blocks={"Ni-Ni": {"r_min": 0, "r_max": 0.01, "intervals": 1}}
        )
        three_body.fit(sparse, frames, regularisation=dict.fromkeys(MILD, 0))
    with pytest.raises(InputError, match="Frame 3 has no energy"):
        three_body.fit(BASIS, replace(frames, energies=np.where(np.arange(len(frames)) == 2, np.nan, 1)))
    with pytest.raises(InputError, match="kappa"):
        three_body.fit(BASIS, frames, kappa=1.5)
    with pytest.raises(InputError, match="Did you mean 'ridge_3b'"):
        three_body.fit(BASIS, frames, regularisation={"ridge3b": 1})
    with pytest.raises(InputError, match="Did you mean 'bulk'"):
        frames.weighted({"blk": 2})


@pytest.mark.parametrize("mode", ["memory", "disk"])
def test_caches_survive_what_they_should_and_no_more(tmp_path, device, mode):
    frames, folder = labelled_frames(), tmp_path if mode == "disk" else None
    shared = three_body.configure_fit(cache_folder=folder)
    assert shared.status.feature_cache == shared.status.normal_equation_cache == mode

    def work(frames, basis=BASIS, kappa=0.5):
        done = []
        cached = three_body.fit(basis, frames, kappa=kappa, regularisation=MILD, runtime=shared, progress=done.append)
        assert_allclose(
            cached.coefficients, three_body.fit(basis, frames, kappa=kappa, regularisation=MILD).coefficients, atol=1e-7
        )
        return "features" if cached.status[f"{device}_assembly_used"] else "sums" if done else "nothing"

    assert work(frames) == "features"
    assert work(frames, kappa=0.9) == "nothing"
    assert work(frames.weighted({"bulk": 2})) == "sums"
    assert work(replace(frames, energies=frames.energies + 1)) == "sums"
    assert work(frames, three_body.make_basis(BASIS.elements, **SMALL, offset_1b=False)) == "sums"
    assert work(replace(frames, positions=frames.positions * 1.001)) == "features"
    assert work(frames, three_body.make_basis(BASIS.elements, **SMALL, knot_strategy="lammps")) == "features"
    if mode == "disk":
        for number, path in enumerate(tmp_path.iterdir()):
            whole = path.read_bytes()
            path.write_bytes(whole[:500] if number % 2 else whole[:900] + b"damage" + whole[906:])
        assert work(frames) == "features"
        assert work(frames) == "nothing"


def test_a_memory_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_BYTES", 1000)
    store, built = cache.Cache("test", "memory"), []
    for key in (0, 1, 2, 2, 1, 0):
        store.fetch([key], torch.device("cpu"), lambda key=key: built.append(key) or [torch.zeros(100)])
    assert built == [0, 1, 2, 0]


def test_argument_beats_variable_beats_default(monkeypatch, device):
    status = three_body.configure_fit().status
    assert (status.selected_assembly, status.requested_bucketing, status.build_device) == (
        "taichi",
        "reference",
        device,
    )
    assert "\nselected assembly: taichi\n" in str(status)
    assert {type(value) for value in status.as_dict().values()} <= {str, bool, type(None)}
    monkeypatch.setenv("PLIANT_THREE_BODY_ASSEMBLY", " Reference ")
    before = dict(os.environ)
    assert three_body.configure_fit().status.selected_assembly == "reference"
    assert three_body.configure_fit(assembly="TAICHI").status.selected_assembly == "taichi"
    assert dict(os.environ) == before
    monkeypatch.setenv("PLIANT_THREE_BODY_BUCKETING", "fast")
    with pytest.raises(InputError, match="PLIANT_THREE_BODY_BUCKETING.*auto, taichi, reference"):
        three_body.configure_training()


def test_an_explicit_request_never_falls_back(device):
    other = "gpu" if device == "cpu" else "cpu"
    fitting = three_body.configure_fit(assembly="taichi", device=other)
    training = three_body.configure_training(evaluator="taichi", device=other)
    assert fitting.status.selected_assembly == training.status.selected_evaluator == "unavailable"
    assert not any(
        value
        for status in (fitting.status, training.status)
        for key, value in status.as_dict().items()
        if "used" in key
    )
    for run, chosen in (three_body.fit, fitting), (three_body.train, training):
        with pytest.raises(InputError, match="'taichi' is unavailable"):
            run(BASIS, labelled_frames(), runtime=chosen)


@pytest.mark.parametrize(("assembly", "bucketing"), [("taichi", "taichi"), ("reference", "reference")])
def test_status_reports_what_ran(tmp_path, device, assembly, bucketing):
    chosen = three_body.configure_fit(assembly=assembly, bucketing=bucketing)
    three_body.fit(BASIS, labelled_frames(), regularisation=MILD, runtime=chosen).save(tmp_path / "model.json")
    status = three_body.Potential.load(tmp_path / "model.json").status
    used = {key for key, value in status.items() if key.endswith("used") and value}
    assert used == ({f"{device}_assembly_used", "kernel_bucketing_used"} if assembly == "taichi" else set())
    assert status == chosen.status.as_dict()


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"device": "cpu"}, {"device": "cpu", "build_device": "cuda"}])
def test_fit_on_the_cpu_beside_a_gpu(options):
    mixed = three_body.fit(BASIS, labelled_frames(), regularisation=MILD, runtime=three_body.configure_fit(**options))
    assert mixed.status["fit_device"] == "cpu" and mixed.status["cuda_assembly_used"] == ("build_device" in options)
    assert_allclose(
        mixed.coefficients, three_body.fit(BASIS, labelled_frames(), regularisation=MILD).coefficients, atol=1e-7
    )


def test_every_way_of_training_takes_the_same_steps(device):
    frames, results = labelled_frames().weighted({"open": 2}), []
    for options in {}, {"feature_cache": "none"}, {"feature_cache": "none", "evaluator": "reference"}:
        chosen = three_body.configure_training(**options)
        results.append(three_body.train(BASIS, frames, regularisation=MILD, steps=4, runtime=chosen))
        assert results[-1].status == chosen.status.as_dict()
        assert_allclose(results[-1].coefficients, results[0].coefficients, rtol=1e-7, atol=1e-7)
    assert [r.status["dense_feature_cache_used"] for r in results] == [True, False, False]
    assert [r.status[f"{device}_evaluator_used"] for r in results] == [True, True, False]


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam", "sgd"])
def test_training_resumes_where_an_interrupt_left_it(tmp_path, device, optimizer):
    losses, path = [], tmp_path / "run.ckpt"
    train = functools.partial(
        three_body.train, BASIS, labelled_frames(), regularisation=MILD, optimizer=optimizer, steps=20
    )
    whole = train(progress=lambda step, loss: losses.append(loss))
    assert losses[-1] < 0.7 * losses[0]

    def interrupt(step, loss):
        if step == 12:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=path, checkpoint_every=5, progress=interrupt)
    saved = Checkpoint.read(path)
    assert saved.step == 10 and saved.status == whole.status
    resumed = train(checkpoint=path, resume=True)
    assert_allclose(resumed.coefficients, whole.coefficients, rtol=0, atol=0 if device == "cpu" else 1e-7)
    with pytest.raises(InputError, match="belongs to another"):
        train(checkpoint=path, resume=True, kappa=0.1)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="is damaged"):
        train(checkpoint=path, resume=True)


def test_a_stored_checkpoint_of_version_1_resumes(tmp_path):
    path, basis = tmp_path / "run.ckpt", three_body.Potential.load(FIXTURES / "model.json").basis
    path.write_bytes((FIXTURES / "version-1.ckpt").read_bytes())
    train, steps = functools.partial(three_body.train, basis, read(FIXTURES / "frames.xyz"), steps=4), []
    resumed = train(checkpoint=path, resume=True, progress=lambda step, loss: steps.append(step))
    assert steps == [3, 4]
    assert_allclose(resumed.coefficients, train().coefficients, rtol=1e-7)


def test_divergence_is_an_error():
    with pytest.raises(SimulationError, match="diverged"):
        three_body.train(BASIS, labelled_frames(), optimizer="sgd", learning_rate=1e30)
