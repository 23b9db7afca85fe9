"""Named materials, and their sources. Units are SI.

    water       Density [1] and viscosity [2]. The bulk modulus is softened for speed, from 2.179e9 [1].
    honey       Density [3]. Viscosities range from 1.8 to 253 [4]. The bulk modulus is softened.
    dough       Density [5]; the rest is Play-Doh's [6]. The modulus is softened, from 1e5.
    dry_sand    Density and friction angle of medium dense sand [7]. The modulus is softened, from 1e7 or more [8].
    silicone    Ecoflex 00-50 [9]. Poisson's ratio is lowered for speed.
    foam        Density [10]; modulus and Poisson's ratio [11].

None has a `surface_tension`; water's is 0.0727 N/m [12]. The mechanical values of dough, silicone and foam are inputs
of published simulations, not measurements. [3], [5] and [8] are taken from works that quote them.

1. IAPWS R6-95(2018).
2. IAPWS R12-08.
3. Krell, FAO Agricultural Services Bulletin 124 (1996), section 2.2.
4. Juszczak and Fortuna, Journal of Food Engineering 75, 43 (2006).
5. Gobbetti and Gänzle, Handbook on Sourdough Biotechnology (2013), table 3.4.
6. Li et al., PAC-NeRF, ICLR (2023),
   https://github.com/xuan-li/PAC-NeRF/blob/2a9fe02247d8c7b9875c5fdad75002c3f1e82036/configs/playdoh.py
7. US Army Corps of Engineers, EM 1110-2-2504 (1994), table 3-1.
8. The same, EM 1110-1-1904 (1990).
9. Caasenbrood et al., Sorotoki, IEEE Access (2024), `Ecoflex0050.m` in https://github.com/BJCaasenbrood/SorotokiCode
10. Lowe and Lakes, Cellular Polymers 19, 157 (2000).
11. Zeevi et al., International Wound Journal 15, 402 (2018), table 3.
12. IAPWS R1-76(2014).
"""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "water": {"type": "liquid", "density": 998.0, "viscosity": 1.0e-3, "bulk_modulus": 1e6},
    "honey": {"type": "liquid", "density": 1420.0, "viscosity": 10.0, "bulk_modulus": 1e6},
    "dough": {"type": "von_mises", "density": 1200.0, "youngs_modulus": 2e4, "poisson_ratio": 0.4, "yield_stress": 1e3},
    "dry_sand": {"type": "sand", "density": 1600.0, "youngs_modulus": 3.5e5, "friction_angle_deg": 34.0},
    "silicone": {"type": "neo_hookean", "density": 1070.0, "youngs_modulus": 8.7e4, "poisson_ratio": 0.45},
    "foam": {"type": "corotated", "density": 32.0, "youngs_modulus": 1.5e4, "poisson_ratio": 0.3},
}
