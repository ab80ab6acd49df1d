"""The panel Segment a folder in a real window, worked by a user who knows the true labels.

That user draws six objects, presses Train, and then mends a random mistake with each gesture.
After every six gestures they take the image that the panel suggests.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import cases, matches, row, trained
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.api.assisting import Assistant
from napari_shape_prior.compute.core.image import Image
from napari_shape_prior.compute.core.results import objects_in, overlapping_between, union
from napari_shape_prior.compute.pipeline.editing import split
from napari_shape_prior.compute.shapes.polygons import rings_of
from napari_shape_prior.files.images import read_image

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

SETS = ("nuclei", "bacteria")
PER_IMAGE, CHECKPOINTS = 6, (6, 12, 18, 30)
GOOD, SPLIT_WELL, MAX_PAIRS, DRAWN_POINTS = 0.7, 0.7, 20, 24


def main(setup):
    for name in filter(setup.wants, SETS):
        model = trained("manifold", setup.data / name, setup.models)[0]
        splitting(name, setup.data / name / "test", model)
        from_nothing(name, setup.data / name, score_of(model, setup.data / name / "test"))


def score_of(model, folder):
    every = list(cases(folder))
    return matches([c[2] for c in every], [nsp.segment(c[0], model).labels for c in every])[0]


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def click_in(mask, random):
    """A pixel in the inner half of a mask."""
    depth = ndimage.distance_transform_edt(mask)
    return random.choice(np.argwhere(depth >= depth.max() / 2))


def splitting(name, folder, model):
    """Pairs of true objects that touch are joined, and split again by a click in each."""
    random, worst = np.random.default_rng(0), {"no_model": [], "with_model": []}
    for path, _, truth in cases(folder):
        image = Image(read_image(path).data, np.ones(2))
        labels = (truth.T * np.arange(1, len(truth) + 1)).T.max(0)
        grown = ndimage.grey_dilation(labels, footprint=ndimage.generate_binary_structure(2, 1))
        pairs = np.unique(np.c_[labels.ravel(), grown.ravel()], axis=0)
        pairs = random.permutation(pairs[(pairs[:, 0] > 0) & (pairs[:, 0] != pairs[:, 1])])
        objects = {item.label: item for item in objects_in(labels)}
        for pair in pairs[:MAX_PAIRS]:
            both = union([objects[label] for label in pair])
            clicks = [click_in(labels == label, random)[None] for label in pair]
            for key, own in (("no_model", None), ("with_model", model)):
                parts = split(image, both, clicks, Assistant(image, own).prior_for(both))
                worst[key].append(
                    min(iou(p.within(both.box), labels[both.box] == k) for p, k in zip(parts, pair))
                )
    shares = {key: np.mean(np.array(own) >= SPLIT_WELL) for key, own in worst.items()}
    row(f"{name}: merged pairs split by two clicks", pairs=len(worst["no_model"]), **shares)


def from_nothing(name, folder, full_score):
    import napari
    from driver import Driver

    random, viewer = np.random.default_rng(0), napari.Viewer()
    truths = {path.name: truth for path, _, truth in cases(folder / "train")}
    user, updates, gestures = Driver(viewer), [], []
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder / "train/images", Path(scratch) / "images")
        panel = user.open(Path(scratch) / "images")
        training = panel.training
        for number in range(1, CHECKPOINTS[-1] + 1):
            if number > 1 and number % PER_IMAGE == 1:
                user.key("I")
                user.wait_until(lambda: not training.predicting.busy)
            truth = truths[panel.canvas.outlines.item.record.title]
            mend(user, truth, random)
            gestures.append(user.seconds[-1])
            if number == PER_IMAGE:
                user.key("T")
            if number >= PER_IMAGE:
                began, earlier = time.perf_counter(), training.model
                user.wait_until(lambda e=earlier: training.model is not e)
                shown = panel.canvas.outlines.latest
                if training.predicting.busy:  # a finished image gets no prediction
                    user.wait_until(lambda s=shown: panel.canvas.outlines.latest is not s)
                updates.append(time.perf_counter() - began)
            if number in CHECKPOINTS:
                user.wait_until(lambda: not training.busy and not training.predicting.busy)
                score = score_of(panel.project.model, folder / "test")
                row(f"{name}: {number} gestures", match=score, share_of_full=score / full_score)
        viewer.close()
    row(
        f"{name}: seconds",
        first_prediction=updates[0],
        update=np.median(updates[1:]),
        slowest_update=max(updates[1:]),
    )
    row(f"{name}: a gesture, in ms", median=1e3 * np.median(gestures), slowest=1e3 * max(gestures))


def mend(user, truth, random):
    """One gesture: on a random mistake, or else to accept an object."""
    predicted, done = user.panel.canvas.outlines.predicted, user.labels("confirmed") > 0
    box, anything = tuple(slice(0, n) for n in truth.shape[1:]), truth.any(0)
    waiting = [o for mask in truth for o in objects_in(mask.view(np.uint8))]
    waiting = [item for item in waiting if done[item.box][item.mask].mean() < 0.5]
    shared = np.zeros((len(waiting), len(predicted)))
    for i, j, pixels in overlapping_between(waiting, predicted):
        shared[i, j] = pixels
    true, found = ([item.mask.sum() for item in kind] for kind in (waiting, predicted))
    mistakes, right = [], []
    for item, column in zip(predicted, shared.T):
        if anything[item.box][item.mask].mean() < 1 - GOOD:
            mistakes.append(("D", [item]))
        elif len(inside := np.flatnonzero(column / true > GOOD)) == 2:
            mistakes.append(("S", [waiting[k] for k in inside]))
    for item, size, own in zip(waiting, true, shared):
        if len(best := np.flatnonzero(own / (size + np.array(found) - own) > GOOD)):
            right.append(("A", [predicted[best[0]]]))
        elif len(pieces := np.flatnonzero(own / found > GOOD)) == 2:
            mistakes.append(("J", [predicted[k] for k in pieces]))
        else:
            mistakes.append(("draw", [item]))
    if not (options := mistakes or right):
        user.key("Shift+Return")
        return
    key, items = options[random.integers(len(options))]
    user.key("A" if key == "draw" else key)
    if key == "draw":
        ring = rings_of(0.5 - items[0].within(box))[0]
        user.drag(ring[:: len(ring) // DRAWN_POINTS + 1])
    else:
        user.click(*(click_in(item.within(box), random) for item in items))
