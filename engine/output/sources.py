"""Numbered frames for the viewer: from a recording, or from a simulation that runs as they are asked for."""

from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from pliant.engine.drawing.stage import Frame, Stage
from pliant.engine.output.recording import Recording

if TYPE_CHECKING:
    from pliant.engine.simulation import Simulation

_KEPT_BYTES = 2**28  # of a live scene's earlier states


class Source(Protocol):
    stage: Stage
    n_envs: int
    n_frames: int

    def towards(self, index: int) -> int:
        """The frame nearest to it that takes no longer than one frame to reach."""

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame: ...


class Replay:
    def __init__(self, recording: Recording) -> None:
        self._recording, self.stage = recording, recording.stage
        self.n_frames, self.n_envs = recording.times.shape

    def towards(self, index: int) -> int:
        return index

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame:
        return self._recording.frame(index, slice(env, env + 1))


class Live:
    """Keeps states as it goes, and returns to those. A reset would draw the scene's random ranges anew."""

    def __init__(self, sim: "Simulation", every: int) -> None:
        self._sim, self._every, self._index, self._states = sim, every, 0, {0: sim.save()}
        self.stage, self.n_envs, self.n_frames = sim._stage(), sim.n_envs, -(-sim.scene.steps // every) + 1
        size = sum(array.nbytes for array in self._states[0].arrays.values())
        self._stride = size * self.n_frames // _KEPT_BYTES + 1

    def towards(self, index: int) -> int:
        return min(self._start(index) + 1, index)

    def frame(self, index: int, env: int, fields: tuple[str, ...]) -> Frame:
        sim = self._sim
        if (start := self._start(index)) != self._index:
            sim.restore(self._states[start])
        for self._index in range(start, index + 1):
            if self._index > start:
                sim.step(min(self._every, sim.scene.steps - (self._index - 1) * self._every))
            if self._index % self._stride == 0 and self._index not in self._states:
                self._states[self._index] = sim.save()
        touch = {name: sim.sense(name) for name in self.stage.pads}
        return replace(sim._frame(fields), contacts=sim._link_reactions(), touch=touch).of([env])

    def _start(self, index: int) -> int:
        """The latest frame at hand from which to step there."""
        return max(k for k in (*self._states, self._index) if k <= index)
