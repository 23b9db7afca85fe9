"""The network that every algorithm trains, and that a checkpoint gives back."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from pliant._errors import InputError
from pliant._files import PathLike
from pliant.learning.checkpoint import Checkpoint
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Observation
from pliant.solvers.runtime.device import runtime


def flat(observation: Observation) -> Tensor:
    """All of it side by side, shape (E, any)."""
    return torch.cat([x.reshape(len(x), -1) / (1 if x.is_floating_point() else 255) for x in observation.values()], 1)


def perceptron(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """Its first outputs are near 0."""
    layers = [(nn.Linear(a, b), nn.LayerNorm(b), nn.SiLU()) for a, b in pairwise([inputs, *hidden])]
    last = nn.Linear(hidden[-1], outputs)
    nn.init.normal_(last.weight, std=1e-2)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*(part for layer in layers for part in layer), last)


class Normaliser(nn.Module):
    """Shifts and scales inputs by the moments of all that it has been shown."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / (self.variance.sqrt() + 0.01)).clamp(-10, 10)

    @torch.no_grad()
    def update(self, x: Tensor, shard: Shard) -> None:
        """`x` has shape (samples, size). Moments merge as in Chan, Golub and LeVeque 1983."""
        mean = shard.mean(x.mean(0))
        variance = shard.mean((x - mean).square().mean(0))
        self.count += len(x) * shard.count
        share, shift = len(x) * shard.count / self.count, mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


class Policy(nn.Module):
    """`policy(observation)` is the likeliest action, shape (E, n_actions), for what a task's `step` observed."""

    def __init__(self, n_inputs: int, n_actions: int, hidden: Sequence[int], squashed: bool) -> None:
        super().__init__()
        self.n_inputs, self.n_actions, self.squashed = n_inputs, n_actions, squashed
        self.form = {"n_inputs": n_inputs, "n_actions": n_actions, "hidden": list(hidden), "squashed": squashed}
        self.normaliser, self.network = Normaliser(n_inputs), perceptron(n_inputs, hidden, n_actions)

    def forward(self, observation: Observation) -> Tensor:
        if (inputs := flat(observation)).shape[1] != self.n_inputs:
            raise InputError(
                f"The policy takes {self.n_inputs} numbers, but the task observes {inputs.shape[1]}. "
                "Use the task and the sensors that it was trained with."
            )
        mean = self.network(self.normaliser(inputs))
        return mean.tanh() if self.squashed else mean.clamp(-1, 1)

    @classmethod
    def read(cls, path: PathLike) -> "Policy":
        """From a checkpoint, or the folder of a run. It is on the simulation's device."""
        checkpoint = Checkpoint.read(path)
        with checkpoint.fitting():
            with torch.device("meta"):  # sizes in a damaged header allocate nothing
                policy = cls(**checkpoint.policy)
            policy.load_state_dict(checkpoint.part("policy"), assign=True)
        return policy.to(runtime().device).requires_grad_(False)
