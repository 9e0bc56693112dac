"""What each worker of a study needs."""

from typing import Self

from pydantic import ByteSize, Field, model_validator

from mgce_ray.core.spec_base import Spec


class Resources(Spec):
    cpus: float = Field(default=1, ge=0.01)
    gpus: float = Field(default=0, ge=0)
    memory: ByteSize = ByteSize(0)

    @model_validator(mode="after")
    def _as_ray_takes_them(self) -> Self:
        if any(amount > 1 and amount % 1 for amount in (self.cpus, self.gpus)) or 0 < self.gpus < 0.01:
            raise ValueError("cpus and gpus are whole numbers, or fractions from 0.01 to 1.")
        if 0 < self.memory < 2**20:
            raise ValueError("give memory with its unit, as in 2GB.")
        return self

    def __str__(self) -> str:
        memory = f" and {self.memory.human_readable(decimal=True)}" * bool(self.memory)
        return f"{self.cpus:g} CPUs, {self.gpus:g} GPUs{memory}"
