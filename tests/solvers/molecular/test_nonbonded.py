"""The repulsion and the list builder against worked values and TorchRef's results."""

import numpy as np
import pytest
import taichi as ti
import torch
from derivative_checks import FIRST_ORDER, check_derivatives, check_first_call_leaves_no_trace

from pliant import InputError
from pliant.solvers.molecular import nonbonded
from pliant.solvers.molecular.nonbonded import Contacts

FILES = ["5wkd.pdb.gz", "1orc.pdb.gz", "1a8o.cif.gz", "4zhl.cif.gz"]
SETTINGS = {
    "default": {"sigma": 0.3, "r_exp": 4, "buffer": 0},
    "classic": {"sigma": 0.3, "r_exp": 4, "buffer": 0.2, "c_rep": 16},
    "soft": {"sigma": 0.5, "r_exp": 2.5, "buffer": 0.1},
}
LISTS = ("pairs", "min_distance", "weights", "symop", "offsets", "rotations", "translations", "ortho")
CUBE = 10 * np.eye(3)
TWO_FOLD = {"rotations": [np.eye(3), np.diag([-1, 1, -1])], "translations": np.zeros((2, 3)), "ortho": CUBE}


def assert_close(actual, expected, tolerance):
    actual = actual.detach().cpu().numpy() if isinstance(actual, torch.Tensor) else actual
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def on_x_axis(*xs):
    return torch.tensor([[x, 0, 0] for x in xs], dtype=torch.float64, requires_grad=True)


def trigonal_contacts():
    """Three-fold axes tell Q from its transpose."""
    rng, turn = np.random.default_rng(0), np.array([[0, -1, 0], [1, -1, 0], [0, 0, 1]])
    crystal = {
        "rotations": [np.eye(3), turn, turn @ turn],
        "translations": [[0, 0, 0], [0, 0, 1 / 3], [0, 0, 2 / 3]],
        "ortho": [[3, -1.5, 0], [0, 1.5 * np.sqrt(3), 0], [0, 0, 4]],
    }
    rows = {
        "weights": rng.uniform(0.5, 1, 30),
        "symop": rng.integers(0, 3, 30),
        "offsets": rng.integers(-1, 2, (30, 3)),
    }
    return Contacts(rng.integers(0, 4, (30, 2)), rng.uniform(3, 5, 30), **rows, **crystal), rng.uniform(-1, 1, (5, 3))


@pytest.mark.parametrize("name", FILES)
def test_reference_is_reproduced_from_the_file(data, device, name):
    reference, found = np.load(data / "nonbonded" / f"{name[:4]}.npz"), nonbonded.read(data / "nonbonded" / name)
    checked = {"xyz", "radii", "roles", "bonds", *LISTS}
    for key in checked:
        assert getattr(found, key).shape == reference[key].shape
        assert_close(getattr(found, key), reference[key], 1e-10)
    isolated = nonbonded.read(data / "nonbonded" / name, symmetry=False)
    results = {"isolated_nll": isolated.contacts.nll(isolated.xyz), "cell": np.array(found.atoms.cell)}
    for dtype, for_values, for_gradients in ((torch.float32, 1e-5, 1e-4), (torch.float64, 1e-10, 1e-10)):
        for label, settings in SETTINGS.items():
            if f"{label}_nll" not in reference:
                continue
            lists = {key: getattr(found, key) for key in LISTS if (key, label) != ("weights", "classic")}
            contacts = found.contacts if label == "default" else Contacts(**lists)
            inputs = {"xyz": found.xyz, **settings}
            inputs = {key: torch.tensor(x, dtype=dtype, device=device, requires_grad=True) for key, x in inputs.items()}
            nll = contacts.nll(**inputs)
            nll.backward()
            assert nll.dtype == dtype
            results |= {f"{label}_grad_{key}": x.grad for key, x in inputs.items()}
            results |= {f"{label}_nll": nll, f"{label}_repulsion": contacts.repulsion(**inputs)}
            if dtype == torch.float64:
                results[f"{label}_n_active"] = contacts.terms(**inputs).count_nonzero()
        for key, value in results.items():
            assert_close(value, reference[key], for_gradients if "grad" in key else for_values)
    assert checked | set(results) == set(reference.files)


def test_narrow_integers_in_fortran_order(data):
    reference = np.load(data / "nonbonded" / "1orc.npz")
    assert_close(Contacts(*(reference[key] for key in LISTS)).nll(reference["xyz"]), reference["default_nll"], 1e-10)


@pytest.mark.parametrize(
    "xs, pair, options, nll, gradient",
    [
        ((0, 3), (0, 1), {}, 0.5050891725, [7.901234, -7.901234]),
        ((0, 0), (0, 1), {}, 4123.7235797, [0, 0]),
        ((0, 4, 1), (0, 1), {}, -0.2850342711, [0, 0, 0]),
        ((1, 8), (0, 1), {"symop": [0], "offsets": [[-1, 0, 0]], "ortho": CUBE}, 0.5050891725, [-7.901234, 7.901234]),
        ((1.5,), (0, 0), {"weights": [0.5], "symop": [1], **TWO_FOLD}, 0.2525445863, [-7.901234]),
    ],
)
def test_worked_values(xs, pair, options, nll, gradient):
    xyz = on_x_axis(*xs)
    value = Contacts([pair], [3.4], **options).nll(xyz)
    (2 * value).backward()
    assert value.item() == pytest.approx(nll, rel=1e-9)
    np.testing.assert_allclose(xyz.grad / 2, on_x_axis(*gradient).detach(), atol=1e-6)


@pytest.mark.parametrize("method", ["nll", "repulsion", "terms"])
@pytest.mark.parametrize("tied", [True, False])
def test_gradcheck(device, method, tied):
    contacts, xyz = trigonal_contacts()
    inputs = [xyz, 0.9, 2.5, None if tied else 1.5, 0.1]
    inputs = [
        x if x is None else torch.tensor(x, dtype=torch.float64, device=device, requires_grad=True) for x in inputs
    ]
    assert torch.autograd.gradcheck(getattr(contacts, method), inputs, nondet_tol=1e-10)


@pytest.mark.parametrize("method", ["nll", "repulsion", "terms"])
@pytest.mark.parametrize("varied", [(0,), (1, 4), (0, 1, 2, 3, 4)])
def test_every_derivative_is_right_or_raises(device, method, varied):
    contacts, xyz = trigonal_contacts()
    given = [torch.tensor(x, dtype=torch.float64, device=device) for x in (xyz, 0.9, 2.5, 1.5, 0.1)]

    def evaluate(*values):
        return getattr(contacts, method)(*(dict(enumerate(given)) | dict(zip(varied, values, strict=True))).values())

    right = FIRST_ORDER if method == "terms" else FIRST_ORDER | {"jvp", "dual upstream"}
    check_derivatives(evaluate, [given[k] for k in varied], right)


@pytest.mark.parametrize("method", ["nll", "terms"])
def test_a_first_call_leaves_no_trace(device, method):
    xyz = torch.tensor(trigonal_contacts()[1], dtype=torch.float32, device=device)
    check_first_call_leaves_no_trace(lambda: getattr(trigonal_contacts()[0], method), xyz)


def test_the_loss_behaves_as_any_tensor():
    xyz = on_x_axis(0, 3)
    loss = Contacts([[0, 1]], [3.4]).nll(xyz)
    loss += 1
    loss.square().backward(retain_graph=True)
    loss.backward()
    assert xyz.grad[0, 0].item() == pytest.approx((2 * 1.5050891725 + 1) * 7.901234)


def test_an_empty_list_gives_zeros():
    xyz, sigma = on_x_axis(0, 1), torch.tensor(0.3, requires_grad=True)
    value = Contacts([], []).nll(xyz, sigma)
    value.backward()
    assert value == 0 and sigma.grad == 0 and xyz.grad.tolist() == [[0, 0, 0]] * 2
    assert Contacts([], []).terms(xyz).shape == (0,)


def test_repeated_rows_count_and_nan_shows():
    contacts = Contacts([[0, 1], [0, 1]], [3.4, 3.4])
    assert contacts.repulsion(on_x_axis(0, 3), r_exp=1, c_rep=1).item() == pytest.approx(0.8)
    assert contacts.nll(on_x_axis(0, np.nan)).isnan()


def test_each_kind_of_array():
    contacts, xyz = trigonal_contacts()
    tensor = torch.tensor(xyz, requires_grad=True)
    expected = contacts.nll(tensor)
    expected.backward()
    field = ti.Vector.field(3, ti.f64, len(xyz))
    field.from_numpy(xyz)
    assert contacts.nll(field) == contacts.nll(np.asfortranarray(xyz)) == pytest.approx(expected.item(), rel=1e-14)
    value, gradient = contacts.nll_and_gradient(xyz)
    assert value == expected.item()
    assert_close(gradient, tensor.grad.numpy(), 1e-14)
    assert_close(contacts.nll_and_gradient(field)[1].to_numpy(), tensor.grad.numpy(), 1e-14)
    assert contacts.terms(xyz).sum() == pytest.approx(contacts.repulsion(xyz), rel=1e-14)


@pytest.mark.parametrize(
    "lists, settings, message",
    [
        ({"pairs": [[0, 2]]}, {}, "pairs names atom 2"),
        ({"pairs": [[-1, 0]]}, {}, "Row 0 of pairs"),
        ({"pairs": [[0, 0.5]]}, {}, "pairs holds numbers that are not whole"),
        ({"pairs": [0, 1]}, {}, "pairs has shape"),
        ({"min_distance": [np.nan]}, {}, "min_distance has NaN"),
        ({"weights": [1, 1]}, {}, "weights has shape"),
        ({"symop": [2], **TWO_FOLD}, {}, "Row 0 of symop"),
        ({"offsets": [[1, 0, 0]]}, {}, "need ortho"),
        ({"symop": [0], "ortho": np.ones((3, 3))}, {}, "without volume"),
        ({}, {"sigma": 0}, "sigma is 0"),
        ({}, {"r_exp": 0.5}, "r_exp is 0.5"),
        ({}, {"c_rep": -1}, "c_rep is -1"),
        ({}, {"buffer": np.ones(2)}, "buffer is"),
    ],
)
def test_bad_input_is_refused(lists, settings, message):
    with pytest.raises(InputError, match=message):
        Contacts(**{"pairs": [[0, 1]], "min_distance": [3.4]} | lists).nll(on_x_axis(0, 3), **settings)


def test_builder_options(data):
    path = data / "nonbonded" / "5wkd.pdb.gz"
    default = nonbonded.read(path, symmetry=False)
    bonded = np.eye(len(default.xyz), dtype=int)
    bonded[tuple(default.bonds.T)] = bonded[tuple(default.bonds.T[::-1])] = 1
    near = np.triu(np.linalg.norm(default.xyz[:, None] - default.xyz, axis=-1) < 5, 1)
    for options, allowed in (
        *(({"exclude": k}, np.linalg.matrix_power(bonded, k) == 0) for k in (1, 2, 3)),
        ({"bonds": []}, True),
        ({"bonds": [], "inter_residue_only": True}, default.atoms.number[:, None] != default.atoms.number),
    ):
        found = nonbonded.read(path, symmetry=False, cutoff=5, **options)
        np.testing.assert_array_equal(found.pairs, np.argwhere(near & allowed))
    assert set(nonbonded.read(path, radii=np.ones(50), roles=np.zeros(50)).min_distance) == {2.0}
    for name, value in (("exclude", 4), ("cutoff", np.inf), ("radii", [1]), ("roles", [4] * 50), ("bonds", [[0, 50]])):
        with pytest.raises(InputError, match=name):
            nonbonded.read(path, **{name: value})


def test_rebuilding_follows_the_atoms(data):
    start = nonbonded.read(data / "nonbonded" / "1orc.pdb.gz")
    assert not start.needs_rebuild(start.xyz + 0.5) and start.needs_rebuild(start.xyz + 0.6)
    far = start.xyz + start.ortho @ [40, -7, 300]  # the same crystal, many cells away
    moved = start.rebuilt(far)
    assert np.abs(moved.offsets).max() > 500 and not moved.needs_rebuild(far) and start.needs_rebuild(far)
    assert moved.contacts.nll(far) == pytest.approx(start.contacts.nll(start.xyz), rel=1e-10)


def test_clashes_add_up_to_the_repulsion(data):
    found = nonbonded.read(data / "nonbonded" / "4zhl.cif.gz")
    clashes = found.clashes()
    overlaps = np.array([clash.overlap for clash in clashes])
    weights = np.array([0.5 if clash.symop or any(clash.offset) else 1 for clash in clashes])
    assert weights @ overlaps**4 == pytest.approx(found.contacts.repulsion(found.xyz, c_rep=1), rel=1e-6)
    assert (np.diff(overlaps) <= 0).all() and found.clashes(threshold=0.5) == clashes[: (overlaps > 0.5).sum()]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_relaxing_removes_overlaps_and_keeps_bonds(data, mode):
    start = nonbonded.read(data / "nonbonded" / "5wkd.pdb.gz")
    xyz = start.xyz.copy()
    xyz[-1] = xyz[10]  # a water exactly on a protein atom
    with mode():
        relaxed = nonbonded.relax(start.rebuilt(xyz), steps=100)
    assert not relaxed.clashes(threshold=0.25)
    lengths = [np.linalg.norm(np.subtract(*x[start.bonds.T]), axis=1) for x in (xyz, relaxed.xyz)]
    np.testing.assert_allclose(*lengths, atol=0.02)


def test_public_names():
    assert nonbonded.__all__ == ["Clash", "Contacts", "Restraints", "read", "relax"]


@pytest.mark.gpu
def test_no_wait_for_the_device():
    contacts, xyz = trigonal_contacts()
    xyz, sigma = (torch.tensor(x, dtype=torch.float32, device="cuda", requires_grad=True) for x in (xyz, 0.3))
    torch.cuda.set_sync_debug_mode("error")
    try:
        (contacts.nll(xyz, sigma, r_exp=3) + contacts.repulsion(xyz, 0.4)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert xyz.grad.any() and sigma.grad.isfinite()
