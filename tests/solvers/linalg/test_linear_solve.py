"""`linalg` against worked values and SciPy, through each of its three routes."""

import numpy as np
import pytest
import scipy.linalg
import taichi as ti
import torch
from derivative_checks import EVERY_ORDER, check_derivatives, check_first_call_leaves_no_trace
from hypothesis import given, settings
from hypothesis import strategies as st

from pliant import InputError
from pliant.solvers import linalg
from pliant.solvers.linalg import Status, large, small, systems

L = [[2.0, 0, 0], [1, 4, 0], [-1, 3, 5]]
CASES = {  # rows and columns of A as stored, for the size n; and the options
    "lower": (1, 1, {"lower": True}),
    "upper": (1, 1, {"upper": True}),
    "posdef": (1, 1, {"posdef": True}),
    "lu": (1, 1, {}),
    "square_qr": (1, 1, {"rectangular": True}),
    "tall": (2, 1, {}),
    "wide": (1, 2, {}),
}


@pytest.fixture(params=["loops", "torch"])
def route(request, monkeypatch):
    monkeypatch.setattr(small, "MAX_SIDE", 0 if request.param == "torch" else small.MAX_SIDE)


def system(case, n, batch=(), seed=0, dtype=np.float64, rcond=0.1):
    """A as it is stored, with NaN where it must not be read; the matrix that it stands for; and the options."""
    rows, columns, options = CASES[case]
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(*batch, side * n, n))).Q for side in (rows, columns))
    meant = (u * np.geomspace(1, rcond, n)) @ (u if case == "posdef" else v).swapaxes(-1, -2)
    if case in ("lower", "upper"):
        meant = np.linalg.qr(meant).R
        meant = meant.swapaxes(-1, -2) if case == "lower" else meant
    stored = meant = np.ascontiguousarray(meant, dtype)
    if case in ("lower", "upper", "posdef"):
        stored = np.where(np.tri(n, dtype=bool).T if case == "upper" else np.tri(n, dtype=bool), meant, np.nan)
    return stored, meant, options


def assert_solves(case, n, k, transposed, seed, dtype, rcond):
    stored, meant, options = system(case, n, (3,), seed, dtype, rcond)
    meant = meant.swapaxes(1, 2) if transposed else meant
    b = np.random.default_rng(seed).normal(size=(3, meant.shape[1], k)).astype(dtype)
    before = stored.copy(), b.copy()
    result, eps = linalg.solve(stored, b, transposed=transposed, **options), np.finfo(dtype).eps
    assert result.x.dtype == result.rcond.dtype == dtype
    for a, rhs, x, estimate in zip(meant.astype(float), b, result.x, result.rcond, strict=True):
        values, expected = scipy.linalg.svdvals(a), scipy.linalg.lstsq(a, rhs.astype(float))[0]
        true = values[-1] / values[0]
        assert true / 10 <= estimate <= min(1, 10 * true)
        if a.shape[0] <= a.shape[1]:
            norms = np.linalg.norm(a) * np.linalg.norm(x) + np.linalg.norm(rhs)
            assert np.linalg.norm(a @ x - rhs) <= 10 * max(a.shape) * eps * norms
        scale = np.linalg.norm(expected) + np.linalg.norm(a @ expected - rhs) / true
        assert np.linalg.norm(x - expected) <= 10 * max(a.shape) * eps / true * scale
    np.testing.assert_array_equal(stored, before[0])
    np.testing.assert_array_equal(b, before[1])


@pytest.mark.parametrize(
    "a, b, options, x, method, rcond",
    [
        (L, [2, 9, 20], {"lower": True}, [1, 2, 3], "triangular", 0.2799589266),
        (L, [1, 17, 15], {"lower": True, "transposed": True}, [1, 2, 3], "triangular", 0.2799589266),
        ([[4, 2], [2, 3]], [8, 8], {"posdef": True, "symmetric": True}, [1, 2], "cholesky", 0.2586412888),
        ([[0, 2], [3, 1]], [4, 5], {}, [1, 2], "lu", 0.5657414541),
        ([[1, 0], [1, 1], [1, 2]], [1, 2, 4], {}, [5 / 6, 3 / 2], "qr_tall", 0.3419987131),
        ([[1, 1, 0], [0, 1, 1]], [1, 2], {}, [0, 1, 1], "qr_wide", 0.5773502692),
        (4, 2, {}, [[0.5]], "lu", 1),
        ([3, 4], [6, 8], {}, [2], "qr_tall", 1),
    ],
)
def test_worked_values(route, a, b, options, x, method, rcond):
    result = linalg.solve(a, b, rcond_mode="exact", **options)
    np.testing.assert_allclose(result.x, np.array(x, dtype=float), atol=1e-14)
    assert (result.x.shape, result.x.dtype) == (np.shape(x), float)
    assert (result.method, result.status, result.duration) == (method, Status.OK, None)
    assert result.rcond == pytest.approx(rcond, abs=1e-10)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    case=st.sampled_from(list(CASES)),
    n=st.integers(1, 45),
    k=st.sampled_from([1, 3, 70]),
    transposed=st.booleans(),
    seed=st.integers(0, 1000),
    precision=st.sampled_from([(np.float64, 0.5), (np.float64, 1e-11), (np.float32, 1e-3)]),
)
def test_agrees_with_scipy(case, n, k, transposed, seed, precision):
    assert_solves(case, n, k, transposed, seed, *precision)


@pytest.mark.parametrize("case", CASES)
def test_unrolled_kernels(case, monkeypatch):
    monkeypatch.setattr(small, "_UNROLL_FROM_SYSTEMS", 1)
    stored, meant, options = system(case, 3, (4,))
    stored[1], stored[2, 0, 0] = 0, np.inf
    a, b = torch.tensor(stored, requires_grad=True), torch.ones(4, len(meant[0]), 2, dtype=torch.float64)
    results = []
    for limit in (1, 5):
        monkeypatch.setattr(small, "_UNROLL_FROM_SYSTEMS", limit)
        result = linalg.solve(a, b, check=False, **options)
        results.append((result.x, result.rcond, result.status, torch.autograd.grad(result.x[[0, 3]].sum(), a)))
    torch.testing.assert_close(*results, rtol=1e-12, atol=1e-12, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unrolled_kernels_agree_with_scipy(case, dtype, monkeypatch):
    monkeypatch.setattr(small, "_UNROLL_FROM_SYSTEMS", 1)
    assert_solves(case, 9, 2, True, 0, dtype, 1e-3)
    stored, meant, options = system(case, 9, dtype=dtype)
    for scale in (np.finfo(dtype).max / 1e6, np.finfo(dtype).tiny * 1e8):
        result = linalg.solve(stored * scale, meant[0] * scale, transposed=True, **options)
        np.testing.assert_allclose(meant.T @ result.x, meant[0], atol=200 * np.finfo(dtype).eps)
        assert 0.099 < result.rcond < 0.3


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("transposed", [False, True])
def test_gradcheck_with_broadcasting(route, device, case, transposed):
    stored, _, options = system(case, 2, (2, 1) if transposed else ())
    a = torch.tensor(np.nan_to_num(stored), device=device, requires_grad=True)
    b = torch.tensor(np.random.default_rng(1).normal(size=(2, a.shape[-1 if transposed else -2], 2)), device=device)

    def solved(a, b):
        return linalg.solve(a, b, transposed=transposed, **options).x

    assert torch.autograd.gradcheck(solved, (a, b.requires_grad_()))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "dtype, scale", [(np.float64, 1e300), (np.float64, 1e-300), (np.float32, 1e30), (np.float32, 1e-30)]
)
def test_scale_does_not_matter(route, case, dtype, scale):
    stored, meant, options = system(case, 4, dtype=dtype)
    b = np.ones(len(meant), dtype)
    for mode in ("estimate", "diagonal", "exact"):
        plain, scaled = (linalg.solve(stored * s, b * s, rcond_mode=mode, **options) for s in (dtype(1), dtype(scale)))
        np.testing.assert_allclose(scaled.x, plain.x, atol=1000 * np.finfo(dtype).eps)
        assert scaled.rcond == pytest.approx(plain.rcond, rel=1e-4)


@pytest.mark.parametrize("mode", ["estimate", "exact", "diagonal"])
@pytest.mark.parametrize("case", CASES)
def test_a_failure_stays_in_its_system(route, case, mode):
    stored, meant, options = system(case, 3, (6,))
    b = np.ones((6, meant.shape[1], 2))
    alone = linalg.solve(stored[0], b[0], rcond_mode=mode, **options)
    stored[1, 1, 1], b[2, 0, 1], stored[3] = np.nan, -np.inf, 0
    stored[4] = np.eye(*meant.shape[1:])
    stored[4, 2, 2], stored[5], b[5] = 1e-20, 0, np.nan
    result = linalg.solve(stored, b, rcond_mode=mode, check=False, **options)
    zero = Status.NOT_POSITIVE_DEFINITE if case == "posdef" else Status.SINGULAR
    assert result.status.tolist() == [0, Status.NON_FINITE, Status.NON_FINITE, zero, Status.ILL_CONDITIONED, 1]
    np.testing.assert_allclose(result.rcond, [alone.rcond, np.nan, np.nan, 0, 1e-20, np.nan], rtol=1e-9)
    np.testing.assert_allclose(result.x[0], alone.x, atol=1e-13)
    assert np.isnan(result.x[1:]).all()


def test_a_failed_system_adds_nothing_to_a_shared_gradient(route):
    a, b = torch.stack([2 * torch.eye(2), torch.zeros(2, 2)]).requires_grad_(), torch.ones(2, requires_grad=True)
    linalg.solve(a, b, check=False).x[0].sum().backward()
    assert b.grad.tolist() == [0.5, 0.5]
    assert a.grad.tolist() == [[[-0.25] * 2] * 2, [[0] * 2] * 2]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_derivatives_of_every_order(route, device, case, transposed, batch):
    stored, _, options = system(case, 3, batch, rcond=0.5)
    b = np.random.default_rng(1).normal(size=(2, stored.shape[-1 if transposed else -2], 2))
    inputs = [torch.tensor(x, device=device) for x in (stored, b)]
    check_derivatives(lambda a, b: linalg.solve(a, b, transposed=transposed, **options).x, inputs, EVERY_ORDER)


@pytest.mark.parametrize("case", ["lu", "tall", "wide"])
def test_derivatives_of_right_division_and_in_one_operand(route, device, case):
    a = torch.tensor(system(case, 3, rcond=0.5)[0], device=device)
    b = torch.arange(a.shape[1]).to(a).cos()
    check_derivatives(lambda a: linalg.right_divide(b, a).x, [a], EVERY_ORDER)
    check_derivatives(lambda b: linalg.right_divide(b.square(), a).x, [b], EVERY_ORDER)
    check_first_call_leaves_no_trace(lambda: lambda a: linalg.right_divide(b, a).x, a)


@pytest.mark.parametrize("case", ["lu", "tall", "wide"])
@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_failed_system_spoils_no_higher_derivative(route, device, case, spoilt):
    a = torch.tensor(system(case, 3, rcond=0.5)[0], device=device)
    b, factors = torch.arange(len(a)).to(a).cos()[:, None], a.new_tensor([0, np.nan])[:, None, None]

    def solve(*operands):
        operands = [x + factors if k == spoilt else x for k, x in enumerate(operands)]
        return linalg.solve(*operands, check=False).x[0]

    check_derivatives(solve, [a, b], EVERY_ORDER)


def test_a_third_derivative(route):
    a = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    x = linalg.solve(a.expand(2, 1), [1.0, 3.0]).x.sum()  # 2 / a
    for _ in range(3):
        (x,) = torch.autograd.grad(x, a, create_graph=True)
    assert x.item() == pytest.approx(-12 / 2**4, rel=1e-12)


def test_failures_raise_with_their_cause(route):
    with pytest.raises(linalg.SolveError, match=r"index \(0, 1\) is singular \(method lu, rcond 0\)"):
        linalg.solve([[[[1, 0], [0, 1]], [[1, 2], [2, 4]]]], [1, 1])
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite .method cholesky"):
        linalg.solve([[1, 2], [2, 1]], [1, 1], posdef=True)
    with pytest.raises(InputError, match="ill-conditioned.*rcond 1e-12"):
        linalg.solve([[1, 1e6], [0, 1]], [1, 1], upper=True, min_rcond=1e-9)


def test_the_threshold_is_strict(route):
    assert linalg.solve([[1, 1e6], [0, 1]], [1, 1], upper=True, rcond_mode="diagonal").rcond == 1
    for limit, status in ((0.4, Status.OK), (np.nextafter(0.4, 1), Status.ILL_CONDITIONED)):
        result = linalg.solve(L, [1, 1, 1], lower=True, rcond_mode="diagonal", min_rcond=limit, check=False)
        assert (result.rcond, result.status) == (0.4, status)
    assert linalg.solve([[1, 0], [0, 1e-200]], [1, 1], min_rcond=0).x[1] == pytest.approx(1e200)


def test_right_division(route):
    np.testing.assert_allclose(linalg.right_divide([6, 4], [[0, 2], [3, 1]]).x, [1, 2])
    np.testing.assert_allclose(linalg.right_divide([[1, 17, 15]], L, lower=True).x, [[1, 2, 3]])
    np.testing.assert_allclose(linalg.right_divide([[2, 9, 20]], L, lower=True, transposed=True).x, [[1, 2, 3]])
    a, b = system("tall", 3, (2,))[0], np.ones((4, 3))
    result = linalg.right_divide(b, a)
    np.testing.assert_allclose(result.x, b @ np.linalg.pinv(a), atol=1e-13)
    assert result.method == "qr_wide"
    with pytest.raises(InputError, match=r"B has shape \(4, 3\) and A has \(3, 2\)"):
        linalg.right_divide(b, np.ones((3, 2)))


@pytest.mark.parametrize(
    "a, b, x",
    [
        ((0, 0), (0, 2), (0, 2)),
        ((0, 3), (0,), (3,)),
        ((3, 0), (3, 1), (0, 1)),
        ((0, 2, 2), (2, 1), (0, 2, 1)),
        ((2, 2), (2, 0), (2, 0)),
    ],
)
def test_empty_systems(a, b, x):
    matrix = torch.zeros(a, requires_grad=True)
    result = linalg.solve(matrix, torch.ones(b), min_rcond=0.5)
    assert result.x.shape == x and result.status.shape == result.rcond.shape == a[:-2]
    assert not result.x.any() and not result.status.any() and result.rcond.isnan().all()
    assert not torch.autograd.grad(result.x.sum(), matrix)[0].any()


@pytest.mark.parametrize(
    "a, b, options, message",
    [
        (np.eye(2), np.ones(3), {}, r"\(2, 2\) and B has \(3,\)"),
        (np.ones((2, 2, 2)), np.ones((3, 2, 1)), {}, "do not broadcast"),
        (np.eye(2), np.ones(2, np.float32), {}, "A is float64 and B is float32"),
        (np.eye(2) * 1j, np.ones(2), {}, "complex128"),
        (np.eye(2, dtype=np.float16), np.ones(2), {}, "float16"),
        ("text", np.ones(2), {}, "not an array of numbers"),
        (np.eye(2), np.ones(2), {"lower": True, "upper": True}, "lower and upper"),
        (np.eye(2), np.ones(2), {"symmetric": True, "rectangular": True}, "rectangular and symmetric"),
        (np.eye(2, 3), np.ones(2), {"symmetric": True}, "needs a square A"),
        (np.eye(2), np.ones(2), {"min_rcond": np.nan}, "min_rcond"),
        (np.eye(2), np.ones(2), {"rcond_mode": "exakt"}, "Did you mean 'exact'"),
        (torch.ones(10**5, 1, 9, 9), torch.ones(10**6, 9, 1), {}, "GiB are free"),
    ],
)
def test_bad_input_is_refused(a, b, options, message):
    with pytest.raises(InputError, match=message):
        linalg.solve(a, b, **options)


def test_any_layout_and_kind(route):
    a, b = system("lu", 4, (3,))[0], np.arange(24.0).reshape(3, 4, 2)
    expected = np.linalg.solve(a, b)
    frozen = np.repeat(a, 2, axis=2)[..., ::2]
    frozen.flags.writeable = False
    for matrix in (
        np.asfortranarray(a),
        a[::-1].copy()[::-1],
        frozen,
        a.astype(">f8"),
        torch.tensor(a).mT.contiguous().mT,
    ):
        np.testing.assert_allclose(linalg.solve(matrix, b).x, expected, atol=1e-11)
    for make, kind in ((ti.field, ti.Field), (ti.ndarray, ti.Ndarray)):
        matrix = make(ti.f64, a.shape)
        matrix.from_numpy(a)
        result = linalg.solve(matrix, b, timed=True)
        assert isinstance(result.x, kind) and result.duration > 0 and not result.status.to_numpy().any()
        np.testing.assert_allclose(result.x.to_numpy(), expected, atol=1e-11)


def test_batches_past_one_launch(route, monkeypatch):
    monkeypatch.setattr(systems, "_SLAB", 50)
    monkeypatch.setattr(large, "_ADDRESSABLE", 7)
    stored, meant, options = system("upper", 3, (5,))
    stored[3, 1, 2] = np.inf
    result = linalg.solve(stored, np.ones(3), check=False, **options)
    assert result.status.tolist() == [0, 0, 0, 1, 0] and np.isnan(result.x[3]).all()
    np.testing.assert_allclose(result.x[4], np.linalg.solve(meant[4], np.ones(3)))


def test_public_names():
    assert linalg.__all__ == ["Result", "SolveError", "Status", "right_divide", "solve"]


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n", [4, 50])
def test_no_wait_without_check(case, n):
    stored, meant, options = system(case, n, (3,))
    a = torch.tensor(stored, device="cuda", requires_grad=True)
    b = torch.ones(meant.shape[1], 1, dtype=a.dtype, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = linalg.solve(a, b, check=False, **options)
        result.x.sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.status.is_cuda and not result.status.any() and a.grad.isfinite().all()
