"""Data, scores, clocks and rows."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from scipy.optimize import linear_sum_assignment

import napari_shape_prior as nsp
from napari_shape_prior.files.folders import IMAGES, listed, stem_of
from napari_shape_prior.files.images import read_image

COMMAND = [sys.executable, "-m", "napari_shape_prior"]


def row(name, **figures):
    text = (
        f"{key.replace('_', ' ')} {value:.4g}"
        for key, value in figures.items()
        if not np.isnan(value)
    )
    print(f"{name:<54}", ", ".join(text), flush=True)


def timed(function, *arguments, **options):
    began = time.perf_counter()
    value = function(*arguments, **options)
    return value, time.perf_counter() - began


def least_time(function, repeats=3):
    return min(timed(function)[1] for _ in range(repeats))


def watched(command):
    """The seconds that a command takes, and the most gigabytes that its processes hold."""
    began, most = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            most = max(most, sum(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.05)
    assert process.returncode == 0, command
    return time.perf_counter() - began, most / 2**30


@dataclass(frozen=True)
class Setup:
    """The arguments of run.py. ``hidden``, ``models`` and ``changed`` are folders or None."""

    data: Path
    sets: tuple[str, ...] = ()
    hidden: Path | None = None
    models: Path | None = None
    changed: Path | None = None

    def wants(self, name):
        return not self.sets or name in self.sets

    def tests(self, name):
        """A set's test folder and any partly hidden copy of it, by the titles of their rows."""
        folders = {name: self.data / name / "test"}
        if self.hidden and (self.hidden / name).is_dir():
            folders[f"hidden {name}"] = self.hidden / name
        return folders


@cache
def trained(method, folder, models=None):
    """A set's model, and the seconds that training took: NaN for one that was in ``models``."""
    kind = "" if method == "manifold" else f".{method}"
    kept = models and models / f"{folder.name}{kind}.shapeprior"
    if kept and kept.exists():
        return nsp.load(kept), np.nan
    labels = folder / "train/labels"
    model, seconds = timed(
        nsp.train, method, folder / "train/images", labels if labels.exists() else folder / "train"
    )
    if kept:
        models.mkdir(parents=True, exist_ok=True)
        model.save(kept)
    return model, seconds


def cases(folder):
    """For each image: its path, its starts if it has any, and one mask for each true object."""
    for path in listed(folder / "images", IMAGES):
        labels = read_image(next((folder / "labels").glob(f"{stem_of(path)}.*")), True).data
        stacked = labels.ndim > len(read_image(path).axes.replace("C", "") or "YX")
        yield (
            path,
            next(folder.glob(f"starts/{stem_of(path)}.*"), None),
            labels > 0 if stacked else masks_of(labels),
        )


def masks_of(labels):
    labels = labels // 255 if set(np.unique(labels)) == {0, 255} else labels
    return np.equal.outer(np.arange(1, labels.max() + 1), labels)


def _overlaps(truth, labels):
    """Pixels that two true objects share are left out."""
    single, count = truth.sum(0) < 2, max(int(labels.max()), len(truth)) + 1
    shared = np.array([np.bincount(labels[mask & single], minlength=count) for mask in truth])
    return shared[:, 1:], shared.sum(1), np.bincount(labels[single], minlength=count)[1:]


def _ious(truth, labels):
    """The intersection over union of each true object with each label."""
    shared, true, found = _overlaps(truth, labels)
    return shared / np.maximum(true[:, None] + found - shared, 1)


def _numbered(truth, labels):
    """A single structure may be saved as 255."""
    return labels // 255 if len(truth) == 1 and labels.max() == 255 else labels


def dices(truth, labels):
    labels = _numbered(truth, labels)
    shared, true, found = _overlaps(truth, labels)
    return (2 * shared.diagonal() / np.maximum(true + found[: len(true)], 1))[true > 0]


def overlaps_by_label(truth, labels, structures):
    """Each label's intersection over union with its structure, or with its best true instance."""
    iou = _ious(truth, _numbered(truth, labels))
    return iou.diagonal() if structures else iou.max(0)


def matches(truths, results):
    """TP / (TP + FP + FN) at an IoU of 0.5, and its mean from 0.5 to 0.9."""
    hits = total = 0
    for truth, labels in zip(truths, results):
        iou = _ious(truth, labels)
        hits += (iou[linear_sum_assignment(-iou)][:, None] > np.arange(5, 10) / 10).sum(0)
        total += len(truth) + len(np.unique(labels)) - 1
    return (hits / (total - hits))[0], (hits / (total - hits)).mean()


def scored(folder, segment):
    """Dice over a folder's objects, and the mean seconds per image once the code is loaded."""
    every = list(cases(folder))
    segment(*every[0][:2])
    runs = [timed(segment, path, starts) for path, starts, _ in every]
    scores = np.concatenate([dices(case[2], labels) for case, (labels, _) in zip(every, runs)])
    return {
        "dice": scores.mean(),
        "share_below_0.7": (scores < 0.7).mean(),
        "s_per_image": np.mean([s for _, s in runs]),
    }
