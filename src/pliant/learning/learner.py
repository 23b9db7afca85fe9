"""What a training run asks of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pliant.learning.checkpoint import Part
from pliant.learning.episodes import Episodes
from pliant.learning.policy import Policy
from pliant.learning.settings import Settings
from pliant.scenes.tasks.distributed import Shard
from pliant.scenes.tasks.task import Task


class Learner(ABC):
    """`parts` names all that it has learnt, for a checkpoint. Processes must seed torch alike before they make one."""

    settings_kind: ClassVar[type[Settings]]
    uses_gradients: ClassVar[bool]
    usual_envs: ClassVar[dict[str, int]]  # for each process, by device

    def __init__(self, task: Task, n_inputs: int, settings: Any, shard: Shard) -> None:
        self.settings, self.shard = settings, shard
        self.policy = Policy(n_inputs, task.n_actions, settings.hidden, self.uses_gradients).to(task.device)
        self.parts: dict[str, Part] = {"policy": self.policy}

    @abstractmethod
    def improve(self, episodes: Episodes, progress: float) -> dict[str, float]:
        """One rollout of `horizon` actions, and one update. `progress` goes from 0 to 1. Returns figures to log."""
