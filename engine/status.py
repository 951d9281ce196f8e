"""What the worker tells other threads of its run. All of it is immutable."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from engine.data.dataset import Dataset
from engine.history import Metrics
from engine.jobs import Progress
from engine.lighting.environment import Environment
from engine.runs import RunRecord
from engine.scene import Scene
from engine.training.schedule import Schedule

NoticeKind = Literal["info", "warning", "error"]


@dataclass(frozen=True, slots=True, eq=False)
class Notice:
    text: str
    kind: NoticeKind
    asks_for_dataset: bool = False  # whether it can be put right by giving its new place


@dataclass(frozen=True, slots=True)
class RunStatus:
    folder: Path
    model: str
    scene: Scene
    buffers: tuple[str, ...]
    divides_cones: bool
    relights: bool
    dataset: Dataset | None  # viewing needs none
    step: int
    saved_step: int
    seconds: float
    schedule: Schedule
    history: tuple[Metrics, ...]
    environment: Environment | None  # the photos' light, if it is being recovered
    serial: int  # counts the runs that have been opened
    record: RunRecord  # as last saved


@dataclass(frozen=True, slots=True)
class SecondRun:
    folder: Path
    model: str
    divides_cones: bool


@dataclass(frozen=True, slots=True)
class Status:
    run: RunStatus | None = None
    second: SecondRun | None = None
    loading: Progress | None = None
    cancellable: bool = False  # whether that work may be dropped
    training: bool = False
    following: bool = False  # whether another process is training the run
    failed: bool = False  # if so, nothing more is trained or saved
    notices: tuple[Notice, ...] = ()
