"""`pliant flexibility`: each residue's dynamic flexibility index, as a table, a plot and a structure."""

import csv
import json
import sys
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pliant._errors import InputError, optional_module
from pliant._files import atomic_write, check_writable
from pliant.commands.outputs import PLOT_SUFFIXES, check_plot, refuse_overwriting

_COLUMNS = ("chain", "residue", "name", "dfi", "pct_dfi")
_SLOW_FROM_NODES = 1500  # finding all modes takes time cubic in the nodes
_MOST_CHAINS_NAMED = 12


def flexibility(
    structure: Annotated[Path, Argument(help="A PDB or mmCIF file, plain or gzipped.")],
    out: Annotated[Path, Option(help="The table to write: NAME.csv.")],
    plot: Annotated[Path | None, Option(help="The plot: .png, .svg or .pdf. Default: NAME_dfi.png.")] = None,
    colored: Annotated[
        Path | None, Option(help="The structure with DFI as B-factors. Default: NAME_dfi.pdb, or .cif for mmCIF.")
    ] = None,
    csv_only: Annotated[bool, Option("--csv-only", help="Skip the default plot and structure.")] = False,
    cutoff: Annotated[float, Option(help="Join residues closer than this, in Å.")] = 12.0,
    exponent: Annotated[float, Option(help="Springs weaken as 1 / length ^ exponent.")] = 0.0,
    modes: Annotated[int | None, Option(min=1, help="Non-rigid modes to keep. Default: all; try 20 if large.")] = None,
    rigid: Annotated[str, Option(help="The zero modes to expect, or auto to drop as many as there are.")] = "6",
    kind: Annotated[
        str, Option(help="directional, or block_norm, which does not depend on the frame.")
    ] = "directional",
    chains: Annotated[str | None, Option(help="Such as A,B. Default: all.")] = None,
    model: Annotated[int | None, Option(help="The model's number. Default: the first.")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Compute each residue's dynamic flexibility index (DFI) from an elastic network."""
    from pliant.solvers.molecular import elastic_network as network
    from pliant.solvers.molecular.structure import check_structure_path
    from pliant.solvers.runtime.device import init

    if kind not in ("directional", "block_norm"):
        raise InputError(f"--kind is {kind!r}. Give directional or block_norm.")
    if rigid != "auto" and not rigid.isdecimal():
        raise InputError(f"--rigid is {rigid!r}. Give a whole number, or auto.")
    refuse_overwriting([structure], [out])
    if out.suffix.lower() in (*PLOT_SUFFIXES, ".pdb", ".cif"):
        raise InputError(f"{out}: --out names the table, so end it in .csv. --plot and --colored name the others.")
    check_writable(out)
    if device != "auto":
        init(device)
    nodes = network.read_nodes(structure, model=model, chains=chains)
    if not csv_only:
        plot = plot or out.with_name(f"{out.stem}_dfi.png")
        colored = colored or out.with_name(f"{out.stem}_dfi.{'cif' if nodes.atoms.from_cif else 'pdb'}")
    refuse_overwriting([structure], [out, plot, colored])
    check_plot(plot)
    if colored is not None:
        check_structure_path(colored)
    if modes is None and len(nodes) >= _SLOW_FROM_NODES:
        print(f"Finding all modes of {len(nodes):,} residues is slow. --modes 20 takes seconds.", file=sys.stderr)
    try:
        hessian = network.hessian(nodes.xyz, cutoff, exponent=exponent, sparse=True)
        found = network.modes(hessian, modes, "auto" if rigid == "auto" else int(rigid))
        dfi = network.dfi(found, kind=kind)
    except InputError as error:
        raise InputError(f"{structure}: {error}") from error

    atoms = nodes.atoms
    residues = [f"{number}{code}" for number, code in zip(atoms.number, atoms.insertion, strict=True)]
    columns = (
        atoms.chain.tolist(),
        residues,
        atoms.residue_name.tolist(),
        dfi.tolist(),
        network.percentile(dfi).tolist(),
    )
    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]
    with ExitStack() as drafts:  # all the files appear, or none
        _write_table(drafts.enter_context(atomic_write(out)), rows)
        if plot is not None:
            _write_plot(drafts.enter_context(atomic_write(plot)), rows, structure.name)
        if colored is not None:
            atoms.write(colored, b_factors=100 * dfi / dfi.max())  # DFI itself would round to 0.00 there

    files = [str(path) for path in (out, plot, colored) if path is not None]
    counts = {"n_nodes": len(nodes), "n_modes": len(found.eigenvalues), "n_rigid": found.n_rigid}
    if as_json:
        print(json.dumps({**counts, "files": files, "residues": rows}))
        return
    print("{}: {n_nodes:,} residues, {n_modes:,} modes, {n_rigid} zero modes dropped".format(structure, **counts))
    for title, order in (("Most flexible", (-dfi).argsort()), ("Most rigid", dfi.argsort())):
        print(f"{title}: " + ", ".join(f"{atoms.residue_label(node)} {atoms.residue_name[node]}" for node in order[:5]))
    print("Wrote " + ", ".join(files))


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> Any:
        """A spreadsheet would run a name that starts like a formula."""
        formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t"))
        return f"'{value}" if formula and not value.removeprefix("-").isdecimal() else value

    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *(map(cell, row.values()) for row in rows)])


def _write_plot(path: Path, rows: list[dict[str, Any]], title: str) -> None:
    figure = optional_module("matplotlib.figure", "molecules").Figure(figsize=(10, 5.5), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    chains = [list(run) for _, run in groupby(range(len(rows)), key=lambda node: rows[node]["chain"])]
    for axes, column, label in ((upper, "dfi", "DFI"), (lower, "pct_dfi", "DFI percentile")):
        for run in chains:
            axes.plot(run, [rows[node][column] for node in run], linewidth=1, marker="." if len(run) < 150 else "")
        axes.set(ylabel=label, ylim=(0, None))
        axes.margins(x=0.01)
        axes.grid(alpha=0.3)
    if 1 < len(chains) <= _MOST_CHAINS_NAMED:
        names = [f"chain {rows[run[0]]['chain']}".replace("$", r"\$") for run in chains]
        figure.legend(upper.lines, names, loc="outside right upper", frameon=False)
    ticks = sorted({round(step * (len(rows) - 1) / 10) for step in range(11)})
    labels = [f"{rows[node]['chain']}:{rows[node]['residue']}".lstrip(":") for node in ticks]
    lower.set_xticks(ticks, labels, parse_math=False)
    lower.set_xlabel("Residue")
    upper.set_title(f"Dynamic flexibility of {title}", parse_math=False)
    figure.savefig(path, dpi=130)
