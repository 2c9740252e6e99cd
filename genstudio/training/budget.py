"""How far a run has come, in steps or in time, and the learning rate that follows from it."""

from dataclasses import dataclass

from genstudio.training.recipes import TrainConfig


@dataclass
class Budget:
    config: TrainConfig
    step: int = 0
    seconds: float = 0.0

    @property
    def progress(self) -> float:
        """The share that is spent, from 0 to 1. Even the shortest budget takes one step."""
        if self.config.steps:
            return min(1.0, self.step / self.config.steps)
        assert self.config.minutes
        return min(1.0, self.seconds / (60 * self.config.minutes)) if self.step else 0.0

    @property
    def rate(self) -> float:
        """The share of the peak learning rate: a warm-up, a plateau, then a straight fall that ends with the budget."""
        warming = (self.step + 1) / (self.config.warmup + 1)
        return min(1.0, warming, (1 - self.progress) / max(self.config.cooldown, 1e-9))

    def seconds_left(self, seconds_per_step: float) -> float:
        if self.config.steps:
            return (self.config.steps - self.step) * seconds_per_step
        assert self.config.minutes
        return max(0.0, 60 * self.config.minutes - self.seconds)
