"""A finished example: train on two fields of cells, and outline a new one from clicks."""

from dataclasses import dataclass
from pathlib import Path

from ..api.images import Layout
from ..api.manifolds import ShapeManifold
from ..api.measuring import save
from ..api.segmenting import segmenting
from ..api.training import training
from ..compute.core.progress import Solver, subtask
from ..compute.core.results import Result
from ..files import figures
from ..files.images import write_image
from ..files.models import Model
from ..files.raster import Raster
from . import scenes, shapes


@dataclass(frozen=True, eq=False)
class Demo:
    sample: scenes.Sample
    model: Model
    result: Result


def prepare() -> Solver[Demo]:
    """It learns with filters, which take seconds and need no download."""
    examples, sample = [scenes.cells(seed) for seed in range(2)], scenes.cells(100)
    steps = training(
        "manifold", [(e.image, e.labels) for e in examples], [], Layout(), {"appearance": "filters"}
    )
    model = yield from subtask(steps, 0, 0.9)
    result = yield from subtask(
        segmenting(sample.image, model, sample.points, None, Layout(), None, {}), 0.9, 1
    )
    return Demo(sample, model, result)


def write(demo: Demo, folder: Path) -> None:
    """Write the image, the model, the results, and pictures of them and of the paper's crosses."""
    write_image(folder / "demo_image.tif", demo.sample.image, Raster(None))
    demo.model.save(folder / "demo.shapeprior")
    save(demo.result, folder / "demo_labels.tif")
    save(demo.result, folder / "demo_measurements.csv")
    picture = demo.result.source.frames[0]
    figure, ((before, after),) = figures.sheet(1, 2, 4.2)
    figures.draw_objects(before, picture, picture.box, [], "One click in each cell")
    before.plot(*demo.sample.points.T[::-1], "+", color="yellow")
    outlined = [(item, f"C{item.label % 10}") for item in demo.result.objects]
    figures.draw_objects(after, picture, picture.box, outlined, "Outlines, from two example images")
    figures.write_figure(folder / "demo_cells.png", figure)

    manifold = ShapeManifold.fit(shapes.crosses())
    broken = shapes.damaged(shapes.crosses(1, seed=1)[0])
    figure, ((embedding, given, repaired),) = figures.sheet(1, 3)
    figures.draw_embedding(embedding, manifold.coordinates, manifold.examples)
    embedding.set_title("150 crosses, embedded", fontsize=9)
    for axes, mask, title in (
        (given, broken, "A damaged cross"),
        (repaired, manifold.project(broken).mask, "Its projection"),
    ):
        axes.imshow(mask, cmap="gray")
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    figures.write_figure(folder / "demo_crosses.png", figure)
