"""What a user can say about sample data."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tinykiln.formats.samples.frames import Frames

Resize = Literal["stretch", "crop", "letterbox", "none"]
Colour = Literal["grey", "rgb", "bgr"]
ChannelOrder = Literal["first", "last"]


@dataclass(frozen=True)
class Intake:
    """How a model takes a sensor's raw samples."""

    sample_rate: float | None
    """None if nothing says."""
    channels: int
    samples: int
    """For each call and channel."""
    is_continuous: bool
    """Its state carries on from call to call."""
    warm_up: int = 0
    """The calls after a reset until its results are valid."""
    hold_off: int = 0
    """The calls after a reset in which it detects nothing."""
    has_frontend: bool = False
    decides: bool = False
    scores_anomalies: bool = False


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    """An option for another kind of data has no effect, so one set of them serves several sources."""

    columns: tuple[str, ...] | None = None
    """A table's columns of values, in the model's order: names, positions from 1, or ranges such as 2-7."""
    label_column: str | None = None
    """A name, a position from 1, "first", "last" or "none"."""
    hop: int | None = None
    """The rows from one window of a recording to the next. The default is the window's length."""
    labels: tuple[str, ...] | None = None
    """The classes in the model's order. With none in it, the data's labels are left out."""
    accuracy_output: str | None = None
    """The output that names the class: a name, or a position from 0. By default it is found."""
    mean: tuple[float, ...] | None = None
    """The model gets (raw - mean) / std. Each has one number, or one for each channel."""
    std: tuple[float, ...] | None = None
    resize: Resize = "stretch"
    colour: Colour | None = None
    """The default follows the input's channels."""
    channels: ChannelOrder | None = None
    """Where the channels of an array or a table's row are, if the shape cannot tell."""
    task: str | None = None
    """What the labels are for. By default it is inferred."""
    events: Path | None = None
    """The file with the times of events. By default such files are found beside the recordings."""
    annotations: Path | None = None
    """The boxes or masks of a folder of pictures. By default they are found in it, or beside it."""
    sample_rate: float | None = None
    intake: Intake | None = None
    """None for a model that cannot take audio."""
    frames: "Frames | None" = None
    """What input 0 takes, behind a camera's front end. `mean` and `std` then apply inside the library."""
    column_order: tuple[str, ...] | None = None
    """The names of the columns of values in another table for the same model."""
    is_remembered: bool = False
    """`mean` and `std` come from the model file, and leave an array of the input's own type alone."""


NO_OPTIONS = SampleOptions()
