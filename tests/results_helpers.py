"""Small studies on disk, and the edits that other programs make to their results."""

import csv
import json
import zipfile
from dataclasses import replace

import numpy as np
import tifffile
from helpers import MODELS, disc, noisy
from roifile import ImagejRoi

from napari_shape_prior.batch.changes import Change
from napari_shape_prior.batch.folder import ResultsFolder
from napari_shape_prior.batch.objects import objects_of_labels, visible_objects
from napari_shape_prior.batch.results import has_labels
from napari_shape_prior.batch.review import Review
from napari_shape_prior.batch.run import batching
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.files.landmarks import read_tps, write_tps
from napari_shape_prior.samples import scenes

LANDMARK_MODEL = MODELS / "format_1" / "landmarks.shapeprior"
SHAPE = (48, 72)
CENTRES = [(y, x) for y in (12, 36) for x in (12, 36, 60)]
STARTS = "index,axis-0,axis-1\n" + "".join(f"{k},{y},{x}\n" for k, (y, x) in enumerate(CENTRES))


def discs(seed):
    """Six discs, whose sizes depend on the seed."""
    radii = np.random.default_rng(seed).uniform(5, 8.5, len(CENTRES))
    clean = sum(disc(SHAPE, centre, radius) for centre, radius in zip(CENTRES, radii))
    return noisy(clean, 0.02, seed)


class Study:
    """The folders ``images``, ``starts`` and ``out``. With a model, the images show a fish."""

    def __init__(self, root, model=None, out=None):
        self.images, self.starts, self.out = root / "images", root / "starts", out or root / "out"
        self.model = model
        self.images.mkdir(parents=True, exist_ok=True)
        self.starts.mkdir(exist_ok=True)

    def add(self, name, seed):
        pixels = scenes.fish(100 + seed, (64, 88)).image if self.model else discs(seed)
        tifffile.imwrite(self.images / f"{name}.tif", pixels)
        (self.starts / f"{name}.csv").write_text(STARTS)
        return self

    def rename(self, old, new):
        (self.images / f"{old}.tif").rename(self.images / f"{new}.tif")
        (self.starts / f"{old}.csv").rename(self.starts / f"{new}.csv")

    def steps(self, only=None, **settings):
        images = self.images / only if only else self.images
        starts = None if self.model else self.starts
        return batching(images, self.out, self.model, starts, settings, workers=1)

    def run(self, only=None, **settings):
        """The status of each image. ``said`` then has all messages."""
        outcomes = finish(self.steps(only, **settings))
        self.said = " ".join(note for outcome in outcomes for note in outcome.notes)
        return {outcome.image: outcome.status for outcome in outcomes if outcome.image}

    def rows(self, image=None, table="measurements.csv"):
        with (self.out / table).open(encoding="utf-8", newline="") as file:
            return [row for row in csv.DictReader(file) if image in (None, row["image"])]

    def areas(self, image, table="measurements.csv"):
        rows = self.rows(image, table)
        column = next((name for row in rows for name in row if name.startswith("area")), None)
        return {int(row["label"]): float(row[column]) for row in rows}

    def statuses(self, table="images.csv"):
        return {row["image"]: row["status"] for row in self.rows(table=table)}

    def labels(self, name):
        return tifffile.imread(self.out / f"{name}.tif")

    def files(self):
        """The contents of all files but the records."""
        paths = [path for path in self.out.rglob("*") if path.is_file()]
        return {
            path.relative_to(self.out).as_posix(): path.read_bytes()
            for path in paths
            if not path.is_relative_to(self.out / "records")
        }


class Opened:
    """An image of a study under review. The files are written after each change."""

    def __init__(self, review, record):
        self.review, self.item = review, review.open(record)

    @classmethod
    def of(cls, study, title="a.tif", review=None):
        """None while the image has no result."""
        review = review or Review(ResultsFolder(study.out))
        review.reload()
        for record in review.folder.records():
            if record.title == title and record.is_listed and has_labels(review.folder, record):
                return cls(review, record)
        return None

    @property
    def result(self):
        return self.item.result

    @property
    def accepted(self):
        return set(self.item.record.accepted)

    @property
    def rows(self):
        return self.review.folder.record(self.item.record.name).rows

    def finish(self, labels, accepted=None):
        """Take a painted label image as the last word on the image."""
        result = self.result
        painted = objects_of_labels(labels, result.shape, False)
        change = Change.between(visible_objects(result), painted)
        touched = {item.label for item in change.objects}
        change = Change(
            [item for item in result.objects if item.label in touched],
            [replace(item, edited=True) for item in change.after],
            [item for item in result.objects if item.label == accepted],
            finishes=True,
        )
        self.item = self.review.apply(self.item, change)
        self.review.write_files()

    def undo(self):
        self.item, change = self.review.undo(self.item)
        self.review.write_files()
        return change


def square_of(label, side):
    """The corners, as x and y, of a square of side² pixels where a disc was."""
    y, x = CENTRES[label - 1]
    return np.array([(x - 2, y - 2)]) + side * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def with_square(labels, label, side):
    """Labels in which an object is a square, or for a side of 0 is gone."""
    labels = np.where(labels == label, 0, labels)
    left, top = square_of(label, side)[0]
    labels[top : top + side, left : left + side] = label
    return labels


def edit_labels(path, label, side=0):
    tifffile.imwrite(path, with_square(tifffile.imread(path), label, side))


def edit_rois(path, label, side=0, name=None):
    """Replace a ROI by a square, or delete it. With a ``name``, add the square instead."""
    with zipfile.ZipFile(path) as archive:
        rois = [ImagejRoi.frombytes(archive.read(entry)) for entry in archive.namelist()]
    rois = [roi for roi in rois if name or roi.name != str(label)]
    if side:
        square = ImagejRoi.frompoints(square_of(label, side), name=name or str(label))
        rois.append(square)
    with zipfile.ZipFile(path, "w") as archive:
        for roi in rois:
            archive.writestr(f"{roi.name}.roi", roi.tobytes())


def edit_geojson(path, label, side=0):
    document = json.loads(path.read_text())
    (feature,) = [f for f in document["features"] if f["properties"]["name"] == str(label)]
    if side:
        ring = square_of(label, side).tolist()
        feature["geometry"] = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    else:
        document["features"].remove(feature)
    path.write_text(json.dumps(document, indent=2))


def move_landmark(path, index, by=3.0):
    """Move the first landmark of a specimen, and return that specimen."""
    specimens = read_tps(path)
    points = specimens[index].points.copy()
    points[0] += by
    specimens[index] = replace(specimens[index], points=points)
    write_tps(path, specimens)
    return specimens[index]
