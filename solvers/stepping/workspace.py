"""The tensors that kernels work in, besides the state and the settings."""

import gc

import torch

from pliant._errors import InputError
from pliant._trace.memory import MAX_ELEMENTS
from pliant.solvers.liquid.cells import INTEGERS, REALS
from pliant.solvers.liquid.sums import Sums
from pliant.solvers.model.environment import HEADERS
from pliant.solvers.model.layout import Placement, padded
from pliant.solvers.model.packing import Packing
from pliant.solvers.model.tables import LINK_SUMS, layouts
from pliant.solvers.runtime.device import free_bytes, runtime
from pliant.solvers.stepping.binding import Program
from pliant.solvers.stepping.chunks import team_memory

Sizes = dict[str, tuple[int, torch.dtype]]


def sizes(program: Program, packing: Packing, n_envs: int) -> Sizes:
    """The length and type of each tensor. A forward schedule has no gradient buffer, and one frame of the grid."""
    features, schedule, real = program.features, program.schedule, runtime().dtype
    encoding, grids = schedule.encoding(features), schedule.grids(n_envs) * features.soft
    nodes = grids * packing.nodes
    values, marks, notes = nodes * encoding.channels, nodes * encoding.marks, grids * packing.notes.size
    dtypes = {"real": real, "int": torch.int32, "long": torch.int64}
    summed = dtypes[encoding.kind]
    needed = {"grid_values": (values, summed), "grid_marks": (marks, torch.int64), "grid_notes": (notes, torch.int32)}
    scratch = (n_envs * padded(packing.scratch.size), real)
    own = schedule.teams * team_memory(features, schedule)[1]
    needed["team"] = (own, summed if encoding.fixed_point else torch.int32)
    if features.liquids:
        cells = grids * packing.counts["cell_capacity"]
        sums = grids * padded(Sums.size(packing.counts["links"], schedule.on_gpu, schedule.wide_loops))
        needed |= {
            "cell_values": (cells * REALS.fixed_size, real),
            "cell_notes": (cells * INTEGERS.fixed_size, torch.int32),
            "cell_of_node": (nodes // packing.counts["fields"], torch.int32),
            "cell_sums": (sums, torch.int64 if encoding.fixed_point else real),
        }
        needed |= {f"{name}_adjoint": needed[name] for name in ("cell_values", "cell_sums") if schedule.adjoint}
    if features.cloth:
        copies = schedule.grids(n_envs)
        needed |= {
            "cloth_values": (copies * packing.counts["cloth_values"], real),
            "cloth_notes": (copies * packing.counts["cloth_notes"], torch.int32),
            "cloth_sums": (
                copies * padded(packing.counts["links"] * LINK_SUMS),
                torch.int64 if encoding.fixed_point else real,
            ),
        }
        needed |= {f"{name}_adjoint": needed[name] for name in ("cloth_values", "cloth_sums") if schedule.adjoint}
    if schedule.adjoint:
        return needed | {"grid_values_adjoint": (values, real), "scratch_adjoint": scratch}
    return needed | {
        "scratch": scratch,
        "plan": (n_envs * padded(packing.plan.size), torch.int32),
        "link_sums": (n_envs * packing.counts["links"] * LINK_SUMS * encoding.fixed_point, torch.int64),
        "touch_sums": (n_envs * packing.counts["taxels"] * 3 * encoding.fixed_point, torch.int64),
        "output": (0, real),
    }


def allocate(needed: Sizes) -> dict[str, torch.Tensor]:
    return {name: torch.zeros(max(n, 1), dtype=dtype, device=runtime().device) for name, (n, dtype) in needed.items()}


def constants(program: Program, packing: Packing) -> dict[str, torch.Tensor]:
    """The model's integers and reals, and on the host their `HEADERS`."""
    arrays = packing.constants(Placement(program.fast_layout, packing.counts).sizes)
    tensors, dtypes = dict[str, torch.Tensor](), {"integers": torch.int32, "reals": runtime().dtype}
    for (name, dtype), header, numbers in zip(dtypes.items(), HEADERS, arrays, strict=True):
        whole = torch.tensor(numbers, dtype=dtype, device="cpu")
        size = getattr(layouts(program.features), name).fixed_size
        tensors |= {name: whole.to(runtime().device), header: whole[:size].clone()}
    return tensors


def check_fits(needed: Sizes) -> None:
    """Refuses what would crash: an array past 32-bit indices, or more memory than is free."""
    advice = "Use fewer environments, a smaller domain, larger cells or a wider spacing."
    name, (length, _) = max(needed.items(), key=lambda item: item[1][0])
    if length > MAX_ELEMENTS:
        what = name.split("_")[0]
        raise InputError(f"The {what} needs {length:,} numbers, past the limit of {MAX_ELEMENTS:,}. {advice}")
    total, free = sum(n * dtype.itemsize for n, dtype in needed.values()), free_bytes()
    if total > free and gc.collect():  # a dropped simulation holds its memory until then
        free = free_bytes()
    if total > free:
        raise InputError(f"The simulation needs {total / 2**30:.2f} GiB, but {free / 2**30:.2f} GiB is free. {advice}")
