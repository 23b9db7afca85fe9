"""Elastic networks against the results of reForge and ProDy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial
import taichi as ti
import torch
from derivative_checks import EVERY_ORDER, FIRST_ORDER, check_derivatives, check_first_call_leaves_no_trace

from pliant import InputError
from pliant.solvers.molecular import elastic_network as en
from pliant.solvers.molecular.elastic_network import assembly, network, normal_modes, response

KINDS = [{"kind": "directional"}, {"kind": "block_norm"}, {"kind": "force", "force": [0.3, -1.0, 2.0]}]


def assert_close(actual, expected, tolerance):
    actual, expected = (x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else x for x in (actual, expected))
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def cloud(n, seed=0):
    """Nodes at about a protein's density."""
    return np.random.default_rng(seed).uniform(0, (100 * n) ** (1 / 3), (n, 3))


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(normal_modes, "_SMALLEST_ITERATIVE", 0)
    monkeypatch.setattr(normal_modes, "_decompose", None)


@pytest.mark.parametrize("name, setting", [("1ubi", "a"), ("1ubi", "b"), ("1ubi", "c"), ("3enl", "a"), ("3enl", "b")])
@pytest.mark.parametrize("sparse", [False, True])
def test_reference_is_reproduced_from_the_file(data, name, setting, sparse):
    stored = np.load(data / "elastic-network" / f"{name}.npz")
    reference = {key[2:]: stored[key] for key in stored.files if key.startswith(f"{setting}_")}
    nodes = en.read_nodes(data / "elastic-network" / f"{name}.pdb.gz")
    assert_close(nodes.xyz, stored["xyz"], 1e-12)
    np.testing.assert_array_equal(nodes.atoms.number, stored["resnum"])
    options = {key: float(reference.pop(key)) for key in ("cutoff", "spring_constant", "exponent")}
    H = en.hessian(nodes.xyz, sparse=sparse, **options)
    modes, probe = en.modes(H, int(reference.pop("n_modes"))), np.sin(np.arange(1, 3 * len(nodes) + 1))
    C = en.covariance(modes)
    source = modes if sparse else C

    def responses(**kind):
        """What dfi and dci take: the modes themselves on the sparse route, and P on the dense one."""
        return {"P": modes, **kind} if sparse else {"P": en.perturbation(C, **kind)}

    results = {
        "n_springs": len(en.springs(nodes.xyz, options["cutoff"])),
        "hessian_trace": H.trace(),
        "hessian_probe": H @ probe,
        "eigenvalues": modes.eigenvalues,
        "covariance_probe": C @ probe,
        "msf": en.msf(source),
        "dfi": en.dfi(**responses()),
        "dfi_percentile": en.percentile(en.dfi(**responses())),
        "dfi_block": en.dfi(**responses(kind="block_norm")),
        "dfi_force": en.dfi(**responses(kind="force", force=stored["force"])),
        "dci": en.dci(**responses()),
        "dci_groups": [en.dci(**responses(), group=group) for group in stored["groups"]],
        "dci_group_pairs": [
            [en.dci(**responses(), group=g, responders=f) for g in stored["groups"]] for f in stored["groups"]
        ],
        "perturbation_directional": en.perturbation(source),
        "perturbation_block": en.perturbation(source, "block_norm"),
    }
    for key, expected in reference.items():
        assert_close(results[key], expected, 1e-12 if key.startswith("hessian") else 1e-9)
    assert_close(H @ modes.vectors, modes.vectors * modes.eigenvalues, 1e-9)


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_kernel_reference(data, dtype, tolerance):
    reference = dict(np.load(data / "elastic-network" / "kernels.npz"))
    xyz, rect, square, force = (reference.pop(key).astype(dtype) for key in ("xyz", "rect", "square", "force"))
    results = {
        "hessian_e0": en.hessian(xyz, 1.2, 1000),
        "hessian_e2": en.hessian(xyz, 1.2, 1000, exponent=2),
        "rect_directional": en.perturbation(rect),
        "rect_block": en.perturbation(rect, "block_norm"),
        "square_directional": en.perturbation(square),
        "square_dci": en.dci(en.perturbation(square, normalize="mean")),
        "square_dfi": en.dfi(en.perturbation(square, normalize="sum")),
        "square_force": en.perturbation(square, "force", force),
    }
    for key, expected in reference.items():
        assert results[key].dtype == dtype
        assert_close(results[key], expected, tolerance)


@pytest.mark.parametrize("sparse", [False, True])
def test_float32_reaches_dfi(data, sparse):
    reference = np.load(data / "elastic-network" / "3enl.npz")
    dfi = en.dfi(en.modes(en.hessian(reference["xyz"].astype(np.float32), 15, sparse=sparse), 20))
    assert dfi.dtype == np.float32
    assert_close(dfi, reference["b_dfi"], 1e-4)


@pytest.mark.parametrize("cutoff", [1.0, np.sqrt(2), 1.5, np.inf])
@pytest.mark.parametrize("n", [0, 1, 27])
def test_all_routes_give_one_hessian(cutoff, n, monkeypatch):
    xyz = np.indices((3, 3, 3)).reshape(3, -1).T[:n].astype(float)
    H = en.hessian(xyz, cutoff, 2.5)
    assert H.shape == (3 * n, 3 * n) and (H == H.T).all()
    assert H.trace() == pytest.approx(2.5 * ((np.linalg.norm(xyz[:, None] - xyz, axis=-1) < cutoff).sum() - n))
    monkeypatch.setattr(network, "_SLAB", 1000), monkeypatch.setattr(assembly, "_SLAB", 1000)
    for other in (
        en.hessian(xyz, cutoff, 2.5),
        en.hessian(xyz, cutoff, 2.5, sparse=True).toarray(),
        en.hessian(torch.tensor(xyz), cutoff, 2.5, sparse=True).to_dense(),
        en.hessian(xyz, cutoff, np.full(len(en.springs(xyz, cutoff)), 2.5)),
    ):
        np.testing.assert_allclose(other, H, atol=1e-13)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n, times", [(300, 1), pytest.param(10_000, 50, marks=pytest.mark.gpu)])
def test_every_build_has_every_spring(device, sparse, n, times):
    """Entry by entry against a k-d tree, many times over on a GPU, where a race would show only now and then."""
    if device == "cuda" and torch.cuda.mem_get_info()[0] < 200 * n * n:
        pytest.skip("needs more GPU memory")
    xyz = cloud(n)
    i, j = scipy.spatial.KDTree(xyz).query_pairs(12.0, output_type="ndarray").T
    d, nodes, axes = xyz[i] - xyz[j], np.arange(n), np.arange(3)
    blocks, diagonal = d[:, :, None] * d[:, None] / (d * d).sum(axis=1)[:, None, None], np.zeros((n, 3, 3))
    np.add.at(diagonal, np.r_[i, j], np.r_[blocks, blocks])
    places = (3 * np.r_[i, j, nodes][:, None, None] + axes[:, None], 3 * np.r_[j, i, nodes][:, None, None] + axes)
    xyz, expected, *places = (torch.tensor(x, device=device) for x in (xyz, np.r_[-blocks, -blocks, diagonal], *places))
    for _ in range(times):
        H = en.hessian(xyz, sparse=sparse).to_dense()
        H[tuple(places)] -= expected
        assert torch.linalg.vector_norm(H, torch.inf) < 1e-12


def test_perturbation_edge_cases(monkeypatch):
    assert en.perturbation(np.eye(3)) == pytest.approx(7)
    assert en.perturbation(np.eye(3), "block_norm") == pytest.approx(np.sqrt(3))
    assert en.perturbation(np.zeros((0, 6)), normalize="sum").shape == (0, 2)
    assert en.perturbation(np.zeros((3, 3)), normalize="mean") == 0
    lags = np.random.default_rng(0).normal(size=(3, 6, 9))
    each = np.array([en.perturbation(lag, "block_norm") for lag in lags])
    assert_close(en.perturbation(lags, "block_norm", normalize="sum"), each / each[0].sum(), 1e-14)
    assert_close(en.perturbation(lags[0].T, "block_norm", normalize="mean"), each[0].T / each[0].mean(), 1e-14)
    monkeypatch.setattr(response, "_SLAB", 110)
    assert_close(en.perturbation(lags, "block_norm"), each, 1e-14)


def test_indices(data):
    assert en.percentile([3, 1, 3, 2]).tolist() == [0.5, 0, 0.5, 0.25]
    coupling = en.dci([[1, 3], [2, 2]])
    assert coupling.tolist() == [[0.5, 1.5], [1, 1]] and en.asymmetry(coupling).tolist() == [[0, 0.5], [-0.5, 0]]
    nodes, P = en.read_nodes(data / "elastic-network" / "1ubi.pdb.gz"), np.random.default_rng(0).random((76, 76))
    assert_close(en.dci(P, ["A:8", "44", 69], nodes=nodes), en.dci(P)[:, [7, 43, 69]].mean(axis=1), 1e-14)
    with pytest.raises(InputError, match="no residue 'A:77'"):
        en.dci(P, ["A:77"], nodes=nodes)


def test_zero_modes_are_counted(data):
    xyz = en.read_nodes(data / "elastic-network" / "1ubi.pdb.gz").xyz
    assert [en.modes(en.hessian(xyz, cutoff), n_rigid="auto").n_rigid for cutoff in (6, 7, 8, 12)] == [46, 10, 7, 6]
    assert en.modes(en.hessian([[x, 0, 0] for x in range(4)]), n_rigid=9).n_rigid == 9
    with pytest.raises(InputError, match="10 zero modes, not 6; it is 1 connected piece. Use a larger cutoff"):
        en.covariance(en.hessian(xyz, 7))
    with pytest.raises(InputError, match="12 zero modes, not 6; it is disconnected, in 2 pieces"):
        en.covariance(en.hessian(np.concatenate([xyz, xyz + 100])))
    H = en.hessian(xyz)
    assert_close(en.covariance(H, n_modes=10**6), np.linalg.pinv(H, 1e-10, hermitian=True), 1e-9)


def test_iteration_finds_every_zero_mode(iterative):
    pieces = [cloud(60, seed) + 100 * seed for seed in range(3)]
    H = en.hessian(np.concatenate([*pieces, [[-50, 0, 0]]]), sparse=True)
    with pytest.raises(InputError, match="21 zero modes, not 6; it is disconnected, in 4 pieces"):
        en.modes(H, 2)
    found = en.modes(H, 5, n_rigid="auto")
    assert found.n_rigid == 21
    assert_close(found.eigenvalues, np.linalg.eigvalsh(H.toarray())[21:26], 1e-10)
    with pytest.raises(InputError, match="at least 104 zero modes, not 6; it is disconnected, in 400 pieces"):
        en.modes(en.hessian(cloud(400), 0.1, sparse=True), 20)


@pytest.mark.parametrize("kind", KINDS)
def test_perturbation_gradcheck(device, kind):
    C = torch.tensor(np.random.default_rng(0).normal(size=(6, 9)), device=device, requires_grad=True)
    force = torch.tensor(kind["force"], dtype=C.dtype, device=device, requires_grad=True) if "force" in kind else None
    assert torch.autograd.gradcheck(lambda C, f: en.dci(en.perturbation(C, kind["kind"], f, "sum")), (C, force))
    C = torch.zeros_like(C, requires_grad=True)
    assert not torch.autograd.grad(en.perturbation(C, **kind).sum(), C)[0].any()


@pytest.mark.parametrize("n_modes, sparse", [(None, False), (4, False), (4, True)])
def test_dfi_gradcheck(device, n_modes, sparse):
    xyz = torch.tensor(cloud(5), device=device, requires_grad=True)
    constants = torch.linspace(0.5, 2, 10, dtype=xyz.dtype, device=device, requires_grad=True)

    def dfi(xyz, constants):
        modes = en.modes(en.hessian(xyz, np.inf, constants, exponent=1, sparse=sparse), n_modes)
        return en.dfi(modes if sparse else en.perturbation(en.covariance(modes))), modes.eigenvalues

    assert torch.autograd.gradcheck(dfi, (xyz, constants), nondet_tol=1e-9)


ROUTES = {
    "hessian": (lambda x: en.hessian(x), EVERY_ORDER),
    "spring constants": (lambda x: en.hessian(x.detach().round(), spring_constant=x.square().sum()), EVERY_ORDER),
    "eigenvalues": (lambda x: en.modes(en.hessian(x), 5).eigenvalues, FIRST_ORDER),
    "msf": (lambda x: en.msf(en.covariance(en.hessian(x))), FIRST_ORDER),
    "perturbation": (lambda x: en.perturbation(en.hessian(x), normalize="mean"), FIRST_ORDER),
    "force": (lambda x: en.perturbation(torch.ones(6, 6).to(x), "force", x[0]), FIRST_ORDER),
    "force on modes": (
        lambda x: en.dfi(en.modes(en.hessian(x.detach().round())), kind="force", force=x[0]),
        FIRST_ORDER,
    ),
    "dfi of modes": (lambda x: en.dfi(en.modes(en.hessian(x), 5)), FIRST_ORDER),
    "dci of a matrix": (lambda x: en.asymmetry(en.dci(x[:3].square())), EVERY_ORDER),
}


@pytest.mark.parametrize("name", ROUTES)
def test_every_derivative_is_right_or_raises(device, name):
    function, right = ROUTES[name]
    check_derivatives(function, [torch.tensor(cloud(7).round(), device=device)], right)


def test_derivatives_on_the_sparse_route(device):
    xyz = torch.tensor(cloud(7), device=device)
    check_derivatives(lambda x: en.hessian(x, sparse=True).values(), [xyz], FIRST_ORDER)
    check_derivatives(lambda x: en.hessian(x, sparse=True) @ xyz.square().reshape(-1, 1), [xyz], FIRST_ORDER)
    check_derivatives(lambda x: en.dci(en.modes(en.hessian(x, sparse=True), 5), [0]), [xyz], FIRST_ORDER)


def test_a_first_call_leaves_no_trace(device):
    check_first_call_leaves_no_trace(lambda: ROUTES["dfi of modes"][0], torch.tensor(cloud(7), device=device))


def test_gradient_survives_repeated_eigenvalues():
    octahedron = torch.cat([torch.eye(3), -torch.eye(3)]).double()
    constants = torch.ones(15, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda k: en.covariance(en.hessian(octahedron, 3, k)), constants, nondet_tol=1e-9)


def test_iteration_has_the_gradient_of_the_full_decomposition(request, device):
    xyz = torch.tensor(cloud(70), device=device, requires_grad=True)
    constants = torch.linspace(1, 2, len(en.springs(xyz)), dtype=xyz.dtype, device=device, requires_grad=True)

    def gradients():
        dfi = en.dfi(en.modes(en.hessian(xyz, 12, constants, sparse=True), 8))
        return torch.autograd.grad(dfi @ torch.arange(70, dtype=xyz.dtype, device=device).sin(), (xyz, constants))

    expected = gradients()
    request.getfixturevalue("iterative")
    for actual, wanted in zip(gradients(), expected, strict=True):
        assert_close(actual, wanted, 1e-8)


def test_each_kind_of_array():
    xyz = cloud(8)
    field = ti.Vector.field(3, ti.f64, 8)
    field.from_numpy(xyz)
    expected = en.dfi(en.perturbation(en.covariance(en.hessian(xyz))))
    assert_close(en.dfi(en.perturbation(en.covariance(en.hessian(field)))).to_numpy(), expected, 1e-12)
    assert_close(en.dfi(en.modes(scipy.sparse.coo_matrix(en.hessian(xyz)))), expected, 1e-12)
    assert isinstance(en.dfi(en.modes(en.hessian(torch.tensor(xyz), sparse=True))), torch.Tensor)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: en.hessian([[0, 0, 0], [1, 0, 0], [1, 0, 0]]), "Nodes 1 and 2 are at the same point"),
        (lambda: en.hessian([[1, 0, 0], [1, 0, 0]], sparse=True), "Nodes 0 and 1 are at the same point"),
        (lambda: en.hessian([[0, 0, 0], [np.inf, 0, 0]]), "infinity in row 1"),
        (lambda: en.hessian([[np.nan, 0, 0]]), "infinity in row 0"),
        (lambda: en.hessian(cloud(3), cutoff=0), "cutoff is 0"),
        (lambda: en.hessian(cloud(3), spring_constant=-1), "spring_constant is -1"),
        (lambda: en.hessian(cloud(3), spring_constant=[1, 2]), "the network has 3 springs"),
        (lambda: en.hessian(cloud(300_000)), "GiB are free. Pass sparse=True"),
        (lambda: en.modes(scipy.sparse.eye_array(900_000)), "GiB are free. Ask for a few"),
        (lambda: en.covariance(np.eye(6), n_modes=0), "n_modes is 0"),
        (lambda: en.covariance(np.eye(4)), "multiple of 3"),
        (lambda: en.covariance(np.tri(3)), "not symmetric"),
        (lambda: en.covariance(np.diag([-1, 1, 1]), n_rigid="auto"), "negative eigenvalue"),
        (lambda: en.perturbation(np.ones((3, 4))), "multiples of 3"),
        (lambda: en.perturbation(np.eye(3), "blocknorm"), "Did you mean 'block_norm'"),
        (lambda: en.perturbation(np.eye(3), "force"), "go together"),
        (lambda: en.perturbation(np.eye(3), normalize="max"), "Unknown normalize"),
        (lambda: en.dfi(np.zeros((2, 2))), "all zero"),
        (lambda: en.dfi(-np.eye(3)), "negative entries"),
        (lambda: en.dci([[1, 1], [0, 0]]), "Row 1 of P is zero"),
        (lambda: en.dci(np.eye(2), []), "group is empty"),
        (lambda: en.dci(np.eye(2), [0], [2]), "responders holds 2"),
        (lambda: en.asymmetry(np.ones((2, 3))), "square"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_public_names():
    functions = "asymmetry covariance dci dfi hessian modes msf percentile perturbation read_nodes springs"
    assert en.__all__ == ["Modes", "Nodes", *functions.split()]


@pytest.mark.gpu
def test_matrices_past_32_bit_indices():
    if torch.cuda.mem_get_info()[0] < 14 * 2**30:
        pytest.skip("needs 14 GiB of GPU memory")
    xyz = torch.tensor(cloud(16_000), dtype=torch.float32, device="cuda")
    H, probe = en.hessian(xyz), torch.arange(48_000, device="cuda").sin()
    assert_close(H @ probe, en.hessian(xyz.cpu().numpy(), sparse=True) @ probe.cpu().numpy(), 1e-5)
    assert_close(en.perturbation(H)[-50:], en.perturbation(H[-150:]), 1e-6)
