"""Reports a gradient that is not finite, one step late, so that the device always has a step queued."""

import torch

from pliant._errors import SimulationError


class GradientWatch:
    def __init__(self) -> None:
        self._unread: tuple[torch.Tensor, torch.cuda.Event | None] | None = None

    def note(self, guilty: torch.Tensor, steps: torch.Tensor) -> None:
        """Call within `backward`, with a flag for each environment and the steps that it had taken: both shape (E,).

        Raises for the step before. The last is read as that `backward` ends.
        """
        copied = torch.where(guilty, steps + 1, 0).to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream(guilty.device).record_event() if guilty.is_cuda else None
        self.catch_up()
        self._unread = copied, arrival
        torch.autograd.Variable._execution_engine.queue_callback(self.catch_up)

    def catch_up(self) -> None:
        if self._unread is None:
            return
        (steps, arrival), self._unread = self._unread, None
        if arrival:
            arrival.synchronize()
        if steps.any():
            env = int(steps.nonzero()[0])
            raise SimulationError(
                f"The gradient is not finite in environment {env} at step {int(steps[env])}. "
                "Check the loss, shorten the rollout with sim.detach(), or leave failed environments out."
            )
