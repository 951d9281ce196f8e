"""A named way to set up a model and its training."""

from dataclasses import dataclass, field

from engine.settings import Settings, TrainingSettings
from engine.training.schedule import Budget


@dataclass(frozen=True, slots=True)
class Preset:
    settings: Settings  # the model's
    training: TrainingSettings = field(default_factory=TrainingSettings)
    budget: Budget | None = None  # if the recipe has a length of its own
    megapixels: float = 1.1  # larger photos are shrunk, unless scales are given
    for_captures: "Preset | None" = None  # takes its place if the photos are not cut out
    for_forward: "Preset | None" = None  # and this, if they also all face one way
    for_unknown_light: "Preset | None" = None  # and this, if the photos' light is to be recovered
