"""The pictures on which a model did worst, kept for the report as a run goes by."""

import heapq
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.flows.tasks.task import Trial
from tinykiln.formats.samples.images import picture_size
from tinykiln.formats.samples.shapes import channels_at
from tinykiln.graph import Array
from tinykiln.metrics.scorecard import Overlay, Picture
from tinykiln.quantize.values import meant

_KEPT = 6


def png(pixels: Array) -> bytes:
    from PIL import Image

    Image.fromarray(pixels.astype(np.uint8)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


@dataclass(frozen=True, eq=False)
class Viewer:
    """Shows a sample as the network sees it."""

    trial: Trial

    def __call__(self, inputs: Sequence[Array]) -> Array | None:
        model, values = self.trial.model, inputs[0]
        x = model.opened.graph.inputs[0]
        if (size := picture_size(x, None)) is None:
            return None
        if model.camera and model.joined and self.trial.graph is model.reference:
            frame = [
                each.astype(x.element_type.dtype)
                for each, x in zip(inputs, model.reference.inputs, strict=True)
            ]
            values = meant(next(model.network_inputs([frame]))[0], x.type)
        places = channels_at(x, "last" if size[2] > 1 else None)[1](np.arange(values.size)).ravel()
        pixels = values.ravel()[np.argsort(places)].reshape(size)[..., :3].astype(np.float64)
        pixels = pixels[..., ::-1] if self.trial.samples.options.colour == "bgr" else pixels
        return np.broadcast_to((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1), (*size[:2], 3))


class Gallery:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self.overlays = viewer, list[Overlay]()
        self._worst: list[tuple[float, int, list[Array], Callable[[], Overlay]]] = []

    def add(
        self, inputs: Sequence[Array], quality: float, found: Overlay, truth: Callable[[], Overlay]
    ) -> None:
        """For each sample in turn."""
        entry = -quality, -len(self.overlays), [x.copy() for x in inputs], truth
        (heapq.heappush if len(self._worst) < _KEPT else heapq.heappushpop)(self._worst, entry)
        self.overlays.append(found)

    @property
    def pictures(self) -> tuple[Picture, ...]:
        name_of, found = self._viewer.trial.samples.name_of, []
        for fault, place, inputs, truth in sorted(self._worst, reverse=True):
            if (pixels := self._viewer(inputs)) is not None:
                found.append(
                    Picture(
                        -place, name_of(-place), -fault, png(pixels), pixels.shape[1], len(pixels), truth()
                    )
                )
        return tuple(found)
