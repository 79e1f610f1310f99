"""What the settings of tasks, training and measuring share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class FrozenSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SeededSettings(FrozenSettings):
    seed: NonNegativeInt = Field(0, description="Seed of everything random.")
