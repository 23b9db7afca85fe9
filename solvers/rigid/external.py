"""Forces and torques that the user puts on links. They act at the centre of mass, in the world's axes."""

from pliant._trace import Array, Scalar, Variable
from pliant.solvers.model.environment import Env
from pliant.solvers.model.features import Features
from pliant.solvers.model.phases import Phase, Stage, only_if
from pliant.solvers.rigid import spatial
from pliant.solvers.rigid.dynamics import moved_links


def phases(features: Features) -> Stage:
    """These follow the dynamics, and take Σ Jᵀ wrench from `scratch.bias`."""
    return only_if(features.pushed, Phase(_push_dof, "dofs"))


def wrench(env: Env, index: Scalar) -> Array:
    """About the link's origin."""
    link = env.link(index)
    return spatial.moved(link.external, spatial.rotate(env.scratch.pose[index][3:], link.center))


def _push_dof(env: Env, dof: Scalar) -> None:
    total = Variable(0.0)
    for index in moved_links(env, dof):
        total.add(env.scratch.jacobian[index, dof] @ wrench(env, index))
    env.scratch.bias.add(dof, -total.get())
