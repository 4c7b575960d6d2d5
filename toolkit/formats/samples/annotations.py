"""Boxes and masks as labels: in a YOLO folder, in COCO's JSON, or in images."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from tinykiln.errors import InputError
from tinykiln.formats import limits
from tinykiln.formats.files import reading, text_encoding
from tinykiln.formats.samples.images import FORMATS, stored_image
from tinykiln.formats.samples.numbers import any_number
from tinykiln.formats.samples.options import SampleOptions
from tinykiln.formats.samples.placement import LAST_CLASS, Placement
from tinykiln.formats.samples.sample_set import SampleFile
from tinykiln.formats.samples.shapes import without_units
from tinykiln.graph import Array, Graph
from tinykiln.metrics.overlap import Boxes

_PICTURE_FOLDERS = ("images", "image", "img", "imgs", "jpegimages")
_LABEL_FOLDERS = ("labels", "masks", "mask", "annotations", "segmentationclass")
_MASK_ENDINGS = ("", "_mask")
_NOT_LABELS = ("classes.txt", "labels.txt", "readme.txt")
_YOLO_REMEDY = (
    "Write a line for each box: the class's number, then x_centre, y_centre, width and height, "
    "each divided by the picture's size."
)


def may_be_annotated(graph: Graph, options: SampleOptions) -> bool:
    """A classifier's subfolders are classes, even if they are named images and masks."""
    has_table = any(len(without_units(x.shape)) > 1 for x in graph.outputs)
    return (
        bool(options.annotations) or options.task in ("detect", "segment") or (not options.task and has_table)
    )


def picture_folder(folder: Path) -> Path:
    """Of a data set that keeps its labels in another subfolder."""
    inner = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}
    return next((inner[name] for name in _PICTURE_FOLDERS if name in inner), folder)


def is_mask(path: Path) -> bool:
    return path.stem.lower().endswith(_MASK_ENDINGS[1:])


def annotated(
    files: Sequence[SampleFile], folder: Path, graph: Graph, options: SampleOptions
) -> list[SampleFile] | None:
    """The pictures of `folder` with their boxes or masks, if there are any."""
    if options.labels == ():
        return list(files) if options.task in ("detect", "segment") or options.annotations else None
    place = partial(Placement.of_image, graph=graph, options=options)
    if (given := options.annotations) and not given.exists():
        raise InputError(f"--annotations: {given} does not exist", "Check the path.")
    for source in [given] if given else _places(folder):
        if found := _from(source, files, folder, place, options.task, is_given=bool(given)):
            return found
    if given:
        raise InputError(
            f"{given}: it has no labels for the pictures in {folder}, such as {files[0].path.name}",
            "Give COCO JSON that names them, or a folder with a .txt file or a mask named after each.",
        )
    return None


def _places(folder: Path) -> Iterator[Path]:
    """Beside the pictures, or in a folder beside theirs or beside the one above, as in labels/val."""
    yield (folder := folder.absolute())
    for above, below in ((folder, ""), (folder.parent, folder.name)):
        is_named = above.name.lower() in _PICTURE_FOLDERS
        beside = sorted(above.parent.iterdir()) if is_named or not below else []
        for path in beside:
            if path.name.lower() in _LABEL_FOLDERS and path.is_dir() and path != above:
                yield from [path / below] if is_named and (path / below).is_dir() else ()
                yield from _coco_files(path, "" if is_named and not below else folder.name)
        yield from _coco_files(above.parent, below) if is_named else ()


def _coco_files(folder: Path, part: str = "") -> list[Path]:
    """COCO's own folder has captions and key points beside its instances."""
    found = [x for x in sorted(folder.iterdir()) if x.suffix.lower() == ".json" and part in x.name]
    return [x for x in found if x.name.startswith("instances")] or found


def _from(
    source: Path,
    files: Sequence[SampleFile],
    folder: Path,
    place: Callable[[Path], Placement],
    task: str | None,
    is_given: bool,
) -> list[SampleFile] | None:
    if not source.is_dir():
        return _from_coco(source, files, place, is_given) if task != "segment" else None
    held = {x.relative_to(source).as_posix().lower(): x for x in source.rglob("*")}
    stems = [file.path.relative_to(folder).with_suffix("").as_posix().lower() for file in files]
    pictures = {file.path.absolute() for file in files}
    texts = [held.get(f"{stem}.txt") if f"{stem}.txt" not in _NOT_LABELS else None for stem in stems]
    if task != "segment" and any(texts):
        pairs = zip(files, texts, strict=True)
        return [replace(file, boxes=partial(_yolo_boxes, text, file.path, place)) for file, text in pairs]
    images = {
        key.rpartition(".")[0]: x
        for key, x in held.items()
        if x.suffix.lower() in FORMATS and x.absolute() not in pictures
    }
    masks = [next(filter(None, (images.get(stem + end) for end in _MASK_ENDINGS)), None) for stem in stems]
    if task != "detect" and any(masks):
        if None in masks:
            bare = files[masks.index(None)].path
            raise InputError(
                f"{bare}: it has no mask in {source}, though others have", "Add one, or remove it."
            )
        return [
            replace(file, masks=partial(_mask_image, mask, file.path, place))
            for file, mask in zip(files, filter(None, masks), strict=True)
        ]
    found = (_from(x, files, folder, place, task, is_given=False) for x in _coco_files(source))
    return next(filter(None, found), None)


def _yolo_boxes(path: Path | None, picture: Path, place: Callable[[Path], Placement]) -> list[Boxes]:
    """A picture with no file, or an empty one, shows nothing. An outline counts as the box around it."""
    rows = []
    if path and path.stat().st_size:
        with reading(path):
            limits.enforce(path.stat().st_size, limits.YOLO_BYTES, "bytes of labels", _YOLO_REMEDY)
            lines = enumerate(path.read_text(text_encoding(path)).splitlines(), start=1)
            rows = [
                _yolo_row(line, cells)
                for line, text in lines
                if (cells := _yolo_cells(text)) and cells[0] != "#"
            ]
    table, placement = np.array(rows).reshape(-1, 5), place(picture)
    return [placement.boxes(table[:, 0], table[:, 1:] * np.tile(placement.size, 2))]


def _yolo_cells(text: str) -> list[str]:
    """A comma marks decimals, unless nothing else separates the numbers."""
    cells = [cell for word in re.split(r"[\s;|]+", text) if (cell := word.strip(',"'))]
    return [cell.strip('"') for cell in cells[0].split(",")] if len(cells) == 1 else cells


def _yolo_row(line: int, cells: Sequence[str]) -> list[float]:
    kind, *values = (math.nan if (x := any_number(cell)) is None else x for cell in cells)
    if not (0 <= kind <= LAST_CLASS and kind.is_integer() and len(values) >= 4 and len(values) % 2 == 0):
        raise InputError(f"line {line} is not a class and a box: {' '.join(cells)[:60]!r}", _YOLO_REMEDY)
    if strays := [cell for cell, x in zip(cells[1:], values, strict=True) if not -0.01 <= x <= 1.01]:
        raise InputError(f"line {line} has {strays[0][:20]!r}, which is not from 0 to 1", _YOLO_REMEDY)
    points = np.reshape(values, (-1, 2))
    if len(points) == 2:
        points = points[0] + np.outer((-0.5, 0.5), points[1])
    return [kind, *points.min(axis=0), *points.max(axis=0)]


_Number = Annotated[int, Field(ge=-LAST_CLASS, le=LAST_CLASS)]
_Pixels = Annotated[FiniteFloat, Field(ge=-1e9, le=1e9)]
_Side = Annotated[FiniteFloat, Field(ge=0, le=1e9)]


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: _Side | None = None
    height: _Side | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: _Number
    bbox: tuple[_Pixels, _Pixels, _Pixels, _Pixels]
    iscrowd: bool = False


class _Category(BaseModel):
    id: _Number
    name: str
    supercategory: str | None = None


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def _read_coco(path: Path, is_given: bool) -> _Coco | None:
    """Other JSON may lie among pictures."""
    with reading(path):
        limits.enforce(
            path.stat().st_size,
            limits.BOX_LABEL_BYTES,
            "bytes of labels",
            "Give the labels of fewer pictures.",
        )
        text = path.read_text(text_encoding(path))
        try:
            return _Coco.model_validate_json(text)
        except ValidationError as error:
            if not (is_given or '"bbox"' in text or '"file_name"' in text):
                return None
            fault = error.errors()[0]
            where = f"{'.'.join(map(str, fault['loc']))}: " * bool(fault["loc"])
            remedy = "Export it in COCO's format, with images, annotations and categories."
            raise InputError(f"this is not COCO JSON ({where}{fault['msg']})", remedy) from None


def _from_coco(
    path: Path, files: Sequence[SampleFile], place: Callable[[Path], Placement], is_given: bool
) -> list[SampleFile] | None:
    """Pictures that it does not list are left out, as one folder often holds those of several such files."""
    if (coco := _read_coco(path, is_given)) is None:
        return None
    by_name, by_image = (
        _grouped(coco.images, lambda x: _parts(x.file_name)[-1]),
        _grouped(coco.annotations, lambda x: str(x.image_id)),
    )
    used, parents = {x.category_id for x in coco.annotations}, {x.supercategory for x in coco.categories}
    categories = {
        x.id: x.name.strip()
        for x in coco.categories
        if x.id in used or x.name not in parents - {x.supercategory}
    }
    if strays := used - categories.keys():
        raise InputError(f"{path}: category {min(strays)} is used, but not listed", "Export it again.")
    found = []
    for file in files:
        own = _parts(str(file.path))
        alike = by_name.get(own[-1], [])
        alike = [x for x in alike if len(alike) == 1 or own[-len(each := _parts(x.file_name)) :] == each]
        if alike:
            read = partial(_coco_boxes, alike[0], by_image.get(str(alike[0].id), []), file.path, place)
            found.append(replace(file, boxes=read, categories=categories))
    return found


def _parts(name: str) -> list[str]:
    return name.lower().replace("\\", "/").split("/")


def _grouped(items: Iterable[Any], key: Callable[[Any], str]) -> Mapping[str, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _coco_boxes(
    image: _Image, marks: Sequence[_Annotation], picture: Path, place: Callable[[Path], Placement]
) -> list[Boxes]:
    """They follow a picture that was scaled after it was labelled. A size may be negative."""
    placement, table = place(picture), np.array([x.bbox for x in marks]).reshape(-1, 4)
    scale = np.divide(placement.size, (image.width, image.height)) if image.width and image.height else (1, 1)
    start, end = table[:, :2], table[:, :2] + table[:, 2:]
    corners = np.hstack([np.minimum(start, end), np.maximum(start, end)]) * np.tile(scale, 2)
    return [placement.boxes([x.category_id for x in marks], corners, [x.iscrowd for x in marks])]


def _mask_image(
    path: Path, picture: Path, place: Callable[[Path], Placement], *shape: int
) -> Iterator[Array]:
    """A pixel's value, or its place in the palette, is its class."""
    with reading(path), stored_image(path) as image:
        mask = np.asarray(image)
        colours = mask[..., : 3 if mask.shape[-1] > 2 else 1] if mask.ndim == 3 else mask[..., None]
        if image.format == "JPEG" or np.ptp(colours.astype(np.int32), axis=2).any():
            fault = "JPEG compression changes pixel values" if image.format == "JPEG" else "it is in colour"
            raise InputError(
                f"it cannot be a mask, because {fault}", "Save it as PNG: grey, or with a palette."
            )
    yield place(picture).mask(colours[..., 0], *shape)
