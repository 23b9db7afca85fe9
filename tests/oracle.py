"""MLS-MPM (Hu et al. 2018) in float64 NumPy, with LAPACK's SVD. It shares no code with the engine.

It knows one body in free space. The laws are those that docs/materials.md states. Each takes a `Body` with its trial F,
leaves the elastic F in it, and returns the Kirchhoff stress τ [Pa], shape (N, 3, 3).
"""

import itertools

import numpy as np

STENCIL = np.array(list(itertools.product(range(3), repeat=3)))
I = np.eye(3)
MEMORY = 0.03  # as in solvers/mpm/flip.py
YIELDING, CLOSING, MOST_SHARED, FLOW_MEMORY = 1000, 190, 1 / 16, 0.01  # as in solvers/particles/grains.py


class Body:
    """N particles of equal mass, unstrained at the start. `material` has the keys of a scene file, with no defaults."""

    def __init__(self, material, flip, x, v, C, fibres=None, activation=None):
        self.material, self.flip, self.x, self.v, self.C = material, flip, x, v, C
        self.residual = np.zeros_like(v)  # FLIP's
        self.fibres, self.activation = fibres, activation  # (N, 3) at rest, and (N,)
        self.F = np.tile(I, (len(x), 1, 1))
        self.plastic_strain = np.zeros(len(x))  # of von Mises
        self.looseness = np.ones(len(x))  # of sand: its volume, over that of the grains in contact
        self.flowing = np.zeros(len(x))  # of sand: 1 while it yields
        self.plastic_volume = np.ones(len(x))  # of snow
        self.reached = set()
        self.tau = self._stress()

    @property
    def J(self):
        return np.linalg.det(self.F)

    @property
    def cauchy_stress(self):
        return self.tau / self.J[:, None, None]

    def note(self, **branches):
        """Remembers the branches of the law that some particle has taken."""
        self.reached |= {name for name, taken in branches.items() if taken.any()}

    def substep(self, h, dx, gravity):
        """The grid's nodes lie at whole multiples of `dx`."""
        nodes = np.rint(self.x / dx).astype(int)[:, None] - 1 + STENCIL
        arms = nodes * dx - self.x[:, None]
        r = np.abs(arms) / dx
        weights = np.where(r < 1 / 2, 3 / 4 - r**2, (3 / 2 - r) ** 2 / 2).prod(2)[..., None]  # quadratic B-splines
        inertia = dx**2 / 4  # their second moment, D in APIC
        nodes -= nodes.min((0, 1))
        index = np.ravel_multi_index(np.moveaxis(nodes, -1, 0), nodes.max((0, 1)) + 1)

        def on_nodes(values):
            """P2G, for particles of unit mass. Gives each particle's nodes their means."""
            masses, sums = np.zeros((index.max() + 1, 1)), np.zeros((index.max() + 1, values.shape[-1]))
            np.add.at(masses, index, weights)
            np.add.at(sums, index, weights * values)
            return np.divide(sums, masses, out=sums, where=masses > 0)[index]

        carried = self.v + self.residual
        unforced = on_nodes(carried[:, None] + arms @ transposed(self.C))
        # Grid update
        forces = -arms @ transposed(self.tau) / (self.material["density"] * inertia)
        velocities = unforced + h * (on_nodes(forces) + gravity)
        # G2P
        self.v = (weights * velocities).sum(1)
        self.C = transposed(weights * velocities) @ arms / inertia
        self.residual = self.flip * (1 - h / MEMORY) * (carried - (weights * unforced).sum(1))
        strain = h * np.linalg.norm(self.C + transposed(self.C), axis=(1, 2)) / 2
        if self.material["type"] == "sand":
            own = np.log(self.J * self.looseness).clip(-MOST_SHARED, MOST_SHARED)
            mean = (weights * on_nodes(own[:, None, None])).sum((1, 2))
            share = np.minimum(np.where(mean > own, YIELDING, CLOSING) * self.flowing * strain, 1)
            self.looseness = self.looseness * np.exp(share * (mean - own))
        self.x = self.x + h * self.v
        if self.material["type"] == "liquid":  # dJ/dt = J div v
            self.F = isotropic(np.cbrt(self.J * (1 + h * trace(self.C))))
        else:  # dF/dt = ∇v F
            self.F = self.F + h * self.C @ self.F
        trial, self.tau = self.F, self._stress()
        plastic = np.linalg.norm(self.F - trial, axis=(1, 2))
        self.flowing = np.where(plastic > strain / 3 + 1e-6, 1, self.flowing * (1 - h / FLOW_MEMORY))

    def _stress(self):
        damping = self.material.get("damping", 0) * (self.C + transposed(self.C))
        return LAWS[self.material["type"]](self, **self.material) + damping


def transposed(A):
    return A.swapaxes(-1, -2)


def trace(A):
    return np.trace(A, axis1=-2, axis2=-1)


def isotropic(values):
    return values[:, None, None] * I


def lame(youngs_modulus, poisson_ratio, **_):
    E, nu = youngs_modulus, poisson_ratio
    return E / (2 * (1 + nu)), E * nu / ((1 + nu) * (1 - 2 * nu))


def fixed_corotated(F, mu, lam):
    """P Fᵀ, for P = 2μ (F − R) + λ (J − 1) J F⁻ᵀ (Stomakhin et al. 2012)."""
    (U, _, Vt), J = np.linalg.svd(F), np.linalg.det(F)
    return 2 * mu * (F - U @ Vt) @ transposed(F) + isotropic(lam * (J - 1) * J)


def corotated(body, **elasticity):
    (mu, lam), J = lame(**elasticity), body.J
    crushed = J < 0.4  # the law as the manual defines it
    body.note(crushed=crushed, squeezed=~crushed & (J < 0.9), swollen=J > 1.1)
    return fixed_corotated(body.F, mu, lam) - isotropic(crushed * 2 * mu * (1 - J / 0.4) ** 2)


def neo_hookean(body, **elasticity):
    """τ = μ (b − I) + λ ln J I (Bonet and Wood 2008)."""
    (mu, lam), J = lame(**elasticity), body.J
    body.note(squeezed=J < 0.9, swollen=J > 1.1)
    return mu * (body.F @ transposed(body.F) - I) + isotropic(lam * np.log(J))


def muscle(body, active_stress, **elasticity):
    """Neo-Hookean, plus a σ (F f)(F f)ᵀ."""
    body.note(pulling=body.activation > 0, pushing=body.activation < 0, passive=body.activation == 0)
    fibres = np.einsum("nij,nj->ni", body.F, body.fibres)
    return neo_hookean(body, **elasticity) + np.einsum("n,ni,nj->nij", active_stress * body.activation, fibres, fibres)


def liquid(body, bulk_modulus, viscosity, **_):
    """τ = K (J − 1) I + 2η dev D, for the rate of strain D."""
    body.note(squeezed=body.J < 0.9, swollen=body.J > 1.1)
    D = (body.C + transposed(body.C)) / 2
    return isotropic(bulk_modulus * (body.J - 1)) + 2 * viscosity * (D - isotropic(trace(D) / 3))


class Hencky:
    """Hencky's law in principal axes: the pressure is p = −K tr ε, and the deviator s = 2μ dev ε, for ε = ln σ(F)."""

    def __init__(self, body, **elasticity):
        self.mu, lam = lame(**elasticity)
        self.bulk, self.body = lam + 2 * self.mu / 3, body
        self.U, stretches, self.Vt = np.linalg.svd(body.F)
        strain = np.log(stretches)
        self.p, self.s = -self.bulk * strain.sum(1), 2 * self.mu * (strain - strain.mean(1, keepdims=True))
        self.J2 = np.square(self.s).sum(1) / 2

    def project(self, p, scale):
        """τ for the pressure `p` and the deviator times `scale`. The body takes the elastic F that gives it."""
        s, p = self.s * scale[:, None], p[:, None]
        self.body.F = self.U * np.exp(s / (2 * self.mu) - p / (3 * self.bulk))[:, None] @ self.Vt
        return self.U * (s - p)[:, None] @ transposed(self.U)


def ratio(a, b, where):
    return np.divide(a, b, out=np.ones_like(b), where=where)


def von_mises(body, yield_stress, hardening, **elasticity):
    """Radial return to √(3 J₂) ≤ σ_y + H ε_p (Simo and Hughes 1998)."""
    trial = Hencky(body, **elasticity)
    q, strength = np.sqrt(3 * trial.J2), yield_stress + hardening * body.plastic_strain
    flows, worked = q > strength, body.plastic_strain > 0.01
    body.note(elastic=~flows & (q > strength / 2), flowing=flows & worked, unloaded=~flows & worked)
    body.plastic_strain = body.plastic_strain + flows * (q - strength) / (3 * trial.mu + hardening)
    return trial.project(trial.p, ratio(yield_stress + hardening * body.plastic_strain, q, flows))


def sand(body, friction_angle_deg, cohesion, **elasticity):
    """A return at constant pressure (Klár et al. 2016) to √J₂ ≤ (c + p tan φ) (1 + sin 3θ sin φ / 3), for Lode's θ.

    Volume gained past the cone's tip is remembered, and is lost again before p rises (Tampubolon et al. 2017).
    """
    trial, slope = Hencky(body, **elasticity), np.tan(np.radians(friction_angle_deg))
    p, tip = trial.p - trial.bulk * np.log(body.looseness), -cohesion / slope
    lode = -1.5 * np.sqrt(3) * ratio(trial.s.prod(1), trial.J2**1.5, trial.J2 > 0) * (trial.J2 > 0)
    apart = p <= tip
    strength = np.maximum(cohesion + p * slope, 0) * (1 + lode * np.sin(np.radians(friction_angle_deg)) / 3)
    slides = np.sqrt(trial.J2) > strength
    looseness = np.where(apart, np.exp((tip - p) / trial.bulk), 1)
    body.note(
        elastic=~apart & ~slides & (trial.J2 > 0),
        sliding=~apart & slides,
        in_tension=~apart & (p < 0),
        apart=looseness > 1.01,
        closing=(looseness > 1.01) & (looseness < body.looseness),
        closed=~apart & (body.looseness > 1.001),
    )
    body.looseness = looseness
    return trial.project(np.maximum(p, tip), ratio(strength, np.sqrt(trial.J2), slides))


def snow(body, critical_compression, critical_stretch, hardening, max_stiffening, **elasticity):
    """Clamped stretches, and fixed corotated elasticity times exp ξ (1 − J_p) (Stomakhin et al. 2013)."""
    (U, stretches, Vt), volume = np.linalg.svd(body.F), body.J * body.plastic_volume
    elastic = np.clip(stretches, 1 - critical_compression, 1 + critical_stretch)
    body.F = U * elastic[:, None] @ Vt
    body.plastic_volume = volume / body.J
    factor = np.exp(hardening * (1 - body.plastic_volume))
    body.note(
        elastic=(stretches == elastic).all(1) & (stretches != 1).any(1),
        packing=stretches < elastic,
        tearing=stretches > elastic,
        softened=factor < 0.9,
        hardened=(factor > 1.1) & (factor < max_stiffening),
        capped=factor > max_stiffening,
    )
    return np.minimum(factor, max_stiffening)[:, None, None] * fixed_corotated(body.F, *lame(**elasticity))


LAWS = {law.__name__: law for law in (corotated, neo_hookean, muscle, von_mises, sand, snow, liquid)}
