"""What a user may ask of a training run. It travels to each rank as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

SYNC_MODES = ("weights", "exact")


@dataclass(frozen=True)
class TrainOptions:
    """The fields are named after the flags of `detector train`."""

    data: str
    cfg: str
    weights: str | None = None
    task: str = "detector"
    overrides: dict[str, str] = field(default_factory=dict)
    clear: bool = False
    seed: int | None = None
    save_weights: int | None = None
    rotate: float = 0.0  # degrees
    show_imgs: bool = False
    tensorboard: str | None = None

    gpus: list[str] = field(default_factory=list)
    sync: str = "weights"
    sync_every: int | None = None
    lr_scale: float | None = None
    stall_timeout: float = 300.0
    memory_budget: int | None = None  # bytes
    auto_subdivisions: bool = False
    precision: str | None = None  # by default tf32 on a GPU that has it, else fp32

    map: bool = False
    topk: bool = False  # the classifier's -map
    map_epochs: int = 4
    map_every: int | None = None
    map_device: str | None = None
    thresh: float = 0.25
    iou_thresh: float = 0.5

    @property
    def scores(self) -> bool:
        return self.map or self.topk or self.map_every is not None or self.map_device is not None
