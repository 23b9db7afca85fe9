"""`pliant clashes`: the nonbonded energy of a structure and its worst overlaps."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pliant.commands.outputs import refuse_overwriting


def clashes(
    structure: Annotated[Path, Argument(help="A PDB or mmCIF file, plain or gzipped.")],
    top: Annotated[
        int | None, Option(min=0, help="How many overlaps to list. Default: 20, or all with --json.")
    ] = None,
    threshold: Annotated[float, Option(help="List overlaps deeper than this, in Å.")] = 0.0,
    relax: Annotated[Path | None, Option(help="Push the atoms apart, and write them to this .pdb or .cif.")] = None,
    steps: Annotated[int, Option(min=1, help="The most optimiser steps for --relax.")] = 300,
    symmetry: Annotated[bool, Option(help="Include the crystal's symmetry mates.")] = True,
    model: Annotated[int | None, Option(help="The model's number. Default: the first.")] = None,
    cutoff: Annotated[float, Option(help="List pairs closer than this, in Å.")] = 6.0,
    exclude: Annotated[int, Option(help="Atoms joined by up to this many bonds do not clash: 1, 2 or 3.")] = 3,
    inter_residue_only: Annotated[bool, Option("--inter-residue-only", help="Skip pairs within a residue.")] = False,
    sigma: Annotated[float, Option(help="The width of the reported likelihood, in Å.")] = 0.3,
    r_exp: Annotated[float, Option(help="The power of the overlap.")] = 4.0,
    c_rep: Annotated[float | None, Option(help="The scale. Default: 1 / (r_exp · sigma ^ r_exp).")] = None,
    buffer: Annotated[float, Option(help="Added to every contact distance in the energy, in Å.")] = 0.0,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Report a structure's nonbonded energy and worst overlaps, symmetry mates included."""
    from pliant.solvers.molecular import nonbonded
    from pliant.solvers.molecular.structure import check_structure_path
    from pliant.solvers.runtime.device import init

    if relax is not None:
        check_structure_path(relax)
        refuse_overwriting([structure], [relax])
    if device != "auto":
        init(device)

    def report(restraints: nonbonded.Restraints) -> dict[str, Any]:
        found, settings = restraints.clashes(threshold=threshold), (sigma, r_exp, c_rep, buffer)
        return {
            "nll": float(restraints.contacts.nll(restraints.xyz, *settings)),
            "repulsion": float(restraints.contacts.repulsion(restraints.xyz, *settings)),
            "n_atoms": len(restraints.xyz),
            "n_pairs": len(restraints.contacts),
            "symmetry": restraints.ortho is not None,
            "n_clashes": len(found),
            "clashes": [asdict(clash) for clash in found[: 20 if top is None and not as_json else top]],
        }

    options = {"cutoff": cutoff, "symmetry": symmetry, "exclude": exclude, "inter_residue_only": inter_residue_only}
    start = nonbonded.read(structure, model=model, **options)
    result = report(start)
    for doubt in start.atoms.symmetry_doubts() if result["symmetry"] else ():
        print(f"warning: {structure}: {doubt}", file=sys.stderr)
    if cutoff < (reach := start.min_distance.max(initial=0) + buffer):
        print(f"warning: atoms repel up to {reach:.2f} Å, so --cutoff {cutoff:g} misses some clashes.", file=sys.stderr)
    if relax is not None:
        relaxed = nonbonded.relax(start, steps=steps)
        start.atoms.write(relax, xyz=relaxed.xyz)
        rmsd = float(((relaxed.xyz - start.xyz) ** 2).sum(axis=1).mean() ** 0.5)
        result["relaxed"] = {"path": str(relax), "rmsd": rmsd, **report(relaxed)}
    if as_json:
        print(json.dumps(result))
        return
    print(_text(str(structure), result, threshold))
    if relax is not None:
        print("\n" + _text(f"Relaxed by {rmsd:.3f} Å r.m.s. into {relax}", result["relaxed"], threshold))


def _text(title: str, report: dict[str, Any], threshold: float) -> str:
    setting = "with symmetry mates" if report["symmetry"] else "isolated"
    lines = [
        f"{title}: {report['n_atoms']:,} atoms, {report['n_pairs']:,} pairs, {setting}",
        f"NLL {report['nll']:.4f}, repulsion {report['repulsion']:.4f}, "
        f"{report['n_clashes']:,} overlaps deeper than {threshold:g} Å",
    ]
    if report["clashes"]:
        lines.append(f"\noverlap  distance  {'atom':22} {'against':22} mate")
    for clash in report["clashes"]:
        mate = f"{clash['operator']} + {clash['offset']}" if clash["symop"] or any(clash["offset"]) else ""
        row = f"{clash['overlap']:7.3f} {clash['distance']:9.3f}  {clash['atom_i']:22} {clash['atom_j']:22} {mate}"
        lines.append(row.rstrip())
    return "\n".join(lines)
