"""Times the collapse: the block of 2,097,152 particles from 0.2 to 0.4 s, while it deforms on the floor.

Prints one JSON line for each material; and another for the liquid, whose pressure is implicit, in fewer substeps.
"""

import argparse
import json
from typing import Any

from block_bench import scene, time_block

import pliant

# The range in which the block's mean height must end [m]. It starts at 0.3, and stands on the floor at 0.273.
HEIGHTS = {"corotated": (0.25, 0.3), "sand": (0.05, 0.2), "liquid": (0.05, 0.2)}
_STEPS = 100


def measure(material: str, cells: int = 128, substeps: int | None = 10, runs: int = 3) -> dict[str, Any]:
    return time_block(material, scene(material, cells, substeps), _STEPS, 0.005, HEIGHTS[material], runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--material", choices=HEIGHTS, action="append", help="may repeat; all by default")
    parser.add_argument("--cells", type=int, default=128, help="a metre; fewer gives a smaller run")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    pliant.init(options.device)
    for material in options.material or HEIGHTS:
        for substeps in (10, None) if material == "liquid" else (10,):
            print(json.dumps(measure(material, options.cells, substeps)), flush=True)


if __name__ == "__main__":
    main()
