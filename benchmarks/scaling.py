"""Time and memory as jobs grow. Each case is a process, whose peak memory the system reports."""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array
import numpy as np
import psutil
from common import COMMAND, least_time, row, timed, trained, watched
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.samples import scenes, shapes


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def small_object():
    times = []
    for side in (512, 8192):
        image = np.random.default_rng(0).standard_normal((side, side), np.float32) / 8
        image[200:264, 200:264] += scenes.lobed((64, 64)).labels
        times.append(least_time(lambda image=image: nsp.level_set(image, [(232, 232)]).labels, 6))
    row("a small object in 8192² and in 512²", s=times[1], times_as_long=times[1] / times[0])


def large_volume():
    mask = scenes.lobed((128,) * 3).labels
    image = np.random.default_rng(0).integers(0, 60, (512,) * 3, np.uint8)
    image.reshape(128, 4, 128, 4, 128, 4)[...] += 100 * mask[:, None, :, None, :, None]
    before = psutil.Process().memory_info().rss / 2**30
    labels, seconds = timed(lambda: nsp.level_set(image, [(256, 256, 256)]).labels)
    row(
        "a lobed object that fills 512³",
        s=seconds,
        GB_beyond_the_image=peak() - before,
        agreement=(labels[2::4, 2::4, 2::4] == mask).mean(),
    )


def many_outlines():
    nsp.ShapeManifold.fit(shapes.fishes(5))
    row(
        "training on 2,000 outlines",
        s=timed(nsp.ShapeManifold.fit, shapes.fishes(2000))[1],
        GB=peak(),
    )
    fields = [scenes.cells(seed) for seed in range(84)]
    row(
        "the same with their images",
        s=timed(nsp.train, "manifold", [f.image for f in fields], [f.labels for f in fields])[1],
        GB=peak(),
    )


def tenfold():
    """Each method on ten times the pixels and objects."""
    samples, sample = [scenes.cells(seed) for seed in range(4)], scenes.cells(100)
    examples = [s.image for s in samples], [s.labels for s in samples]
    manifold, asm = nsp.train("manifold", *examples), nsp.train("asm", *examples)
    ways = {
        "level set": (None, None, True),
        "snake": (None, "snake", True),
        "manifold": (manifold, None, True),
        "detection": (manifold, None, False),
        "asm": (asm, None, True),
    }
    for name, (model, way, started) in ways.items():
        figures = []
        for count in (1, 2, 20):
            image, points = (
                np.tile(sample.image, count),
                np.concatenate([sample.points + [0, 256 * k] for k in range(count)]),
            )
            figures.append(
                traced(
                    lambda i=image, p=points, m=model, w=way, s=started: nsp.segment(
                        i, m, p if s else None, method=w
                    )
                )
            )
        row(
            f"{name}, ten times the job",
            times_the_time=figures[2][0] / figures[1][0],
            times_the_memory=figures[2][1] / figures[1][1],
        )


def traced(function):
    import tracemalloc

    seconds = timed(function)[1]
    tracemalloc.start()
    function()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, memory


def large_atlases():
    def scan(seed, side):
        sample = scenes.organs(seed, (64,) * 3)
        labels = sample.labels.copy()
        for k in range(1, 4):  # ten slabs of each organ
            depth = np.indices(labels.shape)[1][sample.labels == k]
            labels[sample.labels == k] = (
                10 * k - 9 + 10 * (depth - depth.min()) // (np.ptp(depth) + 1)
            )
        return ndimage.zoom(sample.image, side / 64, order=1), ndimage.zoom(
            labels.astype(np.uint8), side / 64, order=0
        )

    for count, side in ((4, 64), (20, 64), (20, 128), (20, 256)):
        model, training = timed(
            nsp.train, "atlas", *map(list, zip(*(scan(seed, side) for seed in range(count))))
        )
        image, truth = scan(100, side)
        labels, seconds = timed(lambda i=image, m=model: nsp.segment(i, m).labels)
        row(
            f"{count} atlases of {side}³, 30 labels",
            training_s=training,
            s=seconds,
            ns_per_atlas_and_voxel=1e9 * seconds / count / side**3,
            right=(labels == truth)[truth > 0].mean(),
            GB=peak(),
        )


def large_image():
    samples = [scenes.cells(seed) for seed in range(4)]
    model = nsp.train("manifold", [s.image for s in samples], [s.labels for s in samples])
    block = np.pad(scenes.cells(100).image, 384, "linear_ramp", end_values=111)
    image = dask.array.tile(dask.array.from_array(np.roll(block, 512, (0, 1))), (16, 16))
    result, seconds = timed(nsp.segment, image, model)
    row(
        "16,384², with cells on every seam",
        s=seconds,
        objects=len(np.unique([o.label for o in result.objects])),
        GB=peak() + result.labels.nbytes / 2**30,
    )


def batches(setup):
    with tempfile.TemporaryDirectory() as name:
        scratch, figures = Path(name), {}
        trained("manifold", setup.data / "worms", setup.models)[0].save(scratch / "model")
        for copies, workers in ((1, 2), (3, 2), (3, 1)):
            (folder := scratch / f"{copies}-{workers}").mkdir()
            for path in list((setup.data / "worms/test/images").iterdir()):
                for k in range(copies):
                    shutil.copy(path, folder / f"{k}{path.name}")
            figures[copies, workers] = watched(
                [
                    *COMMAND,
                    "segment",
                    folder,
                    "--model",
                    scratch / "model",
                    "-o",
                    folder / "out",
                    "--workers",
                    workers,
                ]
            )
    row(
        "48 wells on two cores",
        s=figures[3, 2][0],
        times_as_fast_as_on_one=figures[3, 1][0] / figures[3, 2][0],
        times_the_memory_of_16=figures[3, 2][1] / figures[1, 2][1],
    )


def main(setup):
    for case in (small_object, large_volume, many_outlines, tenfold, large_image, large_atlases):
        subprocess.run([sys.executable, __file__, case.__name__], check=True)
    batches(setup)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
