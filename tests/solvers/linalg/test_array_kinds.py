"""The guards of the adapter between Taichi, torch and NumPy arrays."""

import gc

import numpy as np
import pytest
import taichi as ti
import torch

from pliant import InputError
from pliant.solvers import linalg
from pliant.solvers.molecular import elastic_network, nonbonded
from pliant.solvers.runtime import arrays


def test_fields_are_refused_before_taichi_runs_out(monkeypatch):
    kind = arrays.kind_of(ti.field(ti.f32, 2))
    assert kind.wrap(torch.arange(2.0)).to_numpy().tolist() == [0, 1]
    monkeypatch.setattr(arrays, "_MAX_FIELD_TREES", 1)
    with pytest.raises(InputError, match="never frees fields"):
        kind.wrap(torch.arange(2.0))


def test_a_tensor_on_another_accelerator_is_refused():
    with pytest.raises(InputError, match="A is on meta"):
        arrays.as_real(torch.ones(2, device="meta"), "A")


def placed(*levels, count=1):
    """The last of `count` fields that interleave under these levels, each a kind of node, its axes and their sizes."""
    fields, node = [ti.field(ti.f32) for _ in range(count)], ti.root
    for kind, axes, sizes in levels:
        node = getattr(node, kind)(axes, sizes)
    node.place(*fields)
    return fields[-1]


LAYOUTS = {  # and whether a tensor can share each
    "scalars": (lambda: ti.field(ti.f64, (4, 1, 3)), True),
    "one number": (lambda: ti.field(ti.f32, ()), True),
    "by columns": (lambda: ti.field(ti.f32, (4, 3), order="ji"), True),
    "offset": (lambda: ti.field(ti.i32, (4, 3), offset=(-2, 5)), True),
    "vectors": (lambda: ti.Vector.field(3, ti.f32, 5), True),
    "split matrices": (lambda: ti.Matrix.field(2, 3, ti.f64, 5, layout=ti.Layout.SOA), True),
    "interleaved": (lambda: placed(("dense", ti.ij, (4, 3)), count=2), True),
    "blocks": (lambda: placed(("dense", ti.ij, (2, 2)), ("dense", ti.ij, (2, 3))), False),
    "sparse": (lambda: placed(("bitmasked", ti.i, 1)), False),
    "bytes": (lambda: ti.field(ti.u8, 6), False),
    "ndarray": (lambda: ti.ndarray(ti.f32, (4, 3)), True),
    "ndarray of matrices": (lambda: ti.Matrix.ndarray(2, 3, ti.f64, 5), True),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_taichis_arrays_are_read_in_place_where_strides_describe_them(name):
    make, is_shared = LAYOUTS[name]
    array = make()
    if name == "sparse":
        array[0] = 0  # which activates it
    values = (1 + np.arange((like := array.to_numpy()).size)).reshape(like.shape).astype(like.dtype)
    array.from_numpy(np.asarray(values))
    tensor = arrays._as_tensor(array, "A")
    assert tensor.tolist() == values.tolist()
    array.from_numpy(np.asarray(2 * values))
    del array
    gc.collect()
    ti.ndarray(ti.f64, 30).fill(7)  # would take freed memory
    assert tensor.tolist() == (values * (1 + is_shared)).tolist()


XYZ = np.random.default_rng(0).uniform(0, 6, (6, 3))
SPRINGS = np.arange(1.0, 16.0)
CALLS = {
    "hessian": lambda xyz, **out: elastic_network.hessian(xyz, **out),
    "unequal springs": lambda xyz, **out: elastic_network.hessian(xyz, spring_constant=SPRINGS, **out),
    "response": lambda xyz, **out: elastic_network.perturbation(xyz, **out),
    "gradient": lambda xyz, **out: nonbonded.Contacts([[0, 1], [2, 5]], [9, 9]).nll_and_gradient(xyz, **out)[1],
}


@pytest.mark.parametrize("name", CALLS)
def test_kernels_write_into_the_callers_arrays(name, device, monkeypatch):
    call, xyz = CALLS[name], ti.Vector.field(3, ti.f64, 6)
    xyz.from_numpy(XYZ)
    expected = call(XYZ)
    turned, on_host = ti.field(ti.f64, expected.shape, order="ji"), np.full(expected.shape, np.nan)
    assert call(xyz, out=turned) is turned and call(xyz, out=on_host) is on_host
    tensor = torch.full(expected.shape, torch.nan, dtype=torch.float64, device=device)
    fields = [ti.field(ti.f64, expected.shape), ti.ndarray(ti.f64, expected.shape)]
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "copy_", lambda *_: pytest.fail("The result was copied."))
        assert call(xyz, out=tensor) is tensor and tensor._version
        for out in fields:
            out.fill(np.nan)
            assert call(xyz, out=out) is out
        fields.append(call(xyz))
    for found in (on_host, tensor.cpu(), *(field.to_numpy() for field in (turned, *fields))):
        np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_a_gradient_does_not_see_later_writes_to_a_field(device):
    def gradients(make):
        matrix, xyz, springs = make(np.eye(3) + XYZ[:3]), make(XYZ), make(np.full(15, 2.0))
        b = torch.ones(3, dtype=torch.float64, device=device, requires_grad=True)
        total = linalg.solve(matrix, b, lower=True).x.sum() + elastic_network.perturbation(xyz, "force", b).sum()
        total = total + nonbonded.Contacts([[0, 1]], [9]).terms(xyz, sigma=b[0]).sum()
        total = total + elastic_network.hessian(b * b.new_tensor(XYZ), spring_constant=springs).square().sum()
        for values in (matrix, xyz, springs) if make is field else ():
            values.fill(np.nan)
        return torch.autograd.grad(total, b)

    def field(values):
        made = ti.field(ti.f64, values.shape)
        made.from_numpy(values)
        return made

    torch.testing.assert_close(gradients(field), gradients(np.copy))


def test_a_solver_may_read_a_field_within_taichis_own_tape():
    xyz, loss = ti.field(ti.f64, XYZ.shape), ti.field(ti.f64, (), needs_grad=True)
    xyz.from_numpy(XYZ)
    contacts = nonbonded.Contacts([[0, 1]], [9])
    with ti.ad.Tape(loss):
        found = contacts.nll(xyz)
    assert found[None] == pytest.approx(contacts.nll(XYZ))


def test_an_unfit_out_is_refused(device):
    xyz = torch.tensor(XYZ, device=device)
    for name, given, out, message in [
        ("gradient", xyz, xyz, "shares memory"),
        ("gradient", xyz, xyz.float(), r"is \(6, 3\) of float32, but the result is \(6, 3\) of float64"),
        ("gradient", xyz, XYZ.tolist(), "cannot be written in place"),
        ("hessian", xyz.clone().requires_grad_(), np.zeros((18, 18)), "cannot carry a gradient"),
    ]:
        with pytest.raises(InputError, match=message):
            CALLS[name](given, out=out)
    with pytest.raises(InputError, match="takes a dense Hessian"):
        elastic_network.hessian(xyz, sparse=True, out=np.zeros((18, 18)))
