"""Each algorithm's settings, with defaults for rewards of about 0 to 1 and episodes of some tens of actions."""

from typing import Annotated

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat

from pliant._schema import Spec

Count = Annotated[int, Field(ge=1, le=4096)]
Layers = Annotated[list[Count], Field(min_length=1, max_length=16)]
Rate = Annotated[float, Field(gt=0, le=1)]


class Settings(Spec):
    model_config = ConfigDict(title="settings")

    horizon: Count = 12  # actions between updates
    gamma: float = Field(0.95, gt=0, lt=1)
    lam: float = Field(0.9, ge=0, le=1)
    hidden: Layers = [128, 128]
    noise: float = Field(0.5, gt=0, le=2)  # the actions' first standard deviation
    learning_rate: Rate = 2e-3
    epochs: Count = 5
    minibatches: Count = 4


class PpoSettings(Settings):
    entropy: NonNegativeFloat = 0.003
    kl: PositiveFloat = 0.05  # the learning rate adapts, so that an update moves the policy about this far


class ShortHorizonSettings(Settings):
    horizon: Count = 6
    learning_rate: Rate = 5e-3  # both rates fall to a twentieth over the budget
    critic_learning_rate: Rate = 2e-3
    max_gradient: PositiveFloat = 0.5
    outlier: float = Field(3.0, ge=1)  # no environment's gradient counts for more than this many median ones


class ShacSettings(ShortHorizonSettings):
    target_lag: float = Field(0.2, ge=0, lt=1)  # the share of the target critic that an update keeps


class SapoSettings(ShortHorizonSettings):
    temperature: PositiveFloat = 0.02  # at the start
    temperature_learning_rate: NonNegativeFloat = 0.02
