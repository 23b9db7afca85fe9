"""Named materials. `docs/materials.md` gives their sources."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "water": {"type": "liquid", "density": 998.0, "viscosity": 1.0e-3, "bulk_modulus": 1e6},
    "honey": {"type": "liquid", "density": 1420.0, "viscosity": 10.0, "bulk_modulus": 1e6},
    "dough": {"type": "von_mises", "density": 1200.0, "youngs_modulus": 2e4, "poisson_ratio": 0.4, "yield_stress": 1e3},
    "dry_sand": {"type": "sand", "density": 1600.0, "youngs_modulus": 3.5e5, "friction_angle_deg": 34.0},
    "silicone": {"type": "neo_hookean", "density": 1070.0, "youngs_modulus": 8.7e4, "poisson_ratio": 0.45},
    "foam": {"type": "corotated", "density": 32.0, "youngs_modulus": 1.5e4, "poisson_ratio": 0.3},
}
