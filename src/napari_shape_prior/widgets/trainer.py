"""The Manifold trainer panel."""

from typing import Any

import numpy as np

from ..api.manifolds import Projection, ShapeManifold
from ..api.opening import opened
from ..compute.core.options import ProjectionOptions
from ..compute.core.progress import as_solver
from ..files import figures
from ..layers.writing import add_result
from .controls import Choice, LayerChoice, Settings, of_kind
from .models import ModelPanel
from .plot import Plot


class TrainerPanel(ModelPanel):
    """``shape`` is the mask at the place in the embedding that was pointed at last."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "manifold")
        self.add_training(shapes_alone=True)
        page = self.page("Explore")
        self.family = page.add(
            Choice(), "Structure", "A model has one manifold for each recurring structure."
        )
        self.embedding = page.add(
            Plot(240, lambda _, x, y: self.guarded(self.point_at, x, y)),
            tip="The examples in the embedding. Drag to see the shape at any place.",
        )
        self.view = page.add(Plot(130), tip="The shape at the red cross.")
        page = self.page("Repair")
        self.damaged = page.add(
            LayerChoice(self.viewer, of_kind("Labels"), "", lambda layer: "damaged" in layer.name),
            "Mask",
            "A Labels layer with one shape, which may be damaged.",
        )
        self.projection = Settings(page, ProjectionOptions, layout=False)
        page.footer.add(
            self.button(
                "Project", "Add the nearest shape on the manifold as a new layer.", self._project
            )
        )
        self.shape: Any = None
        self._drawn: Any = None
        self.models.currentIndexChanged.connect(self._list_families)
        self.family.currentIndexChanged.connect(self._draw)
        self.pages.currentChanged.connect(self._draw)
        self._list_families()
        self.say(
            "Choose outlined examples and press Train. Then segment with Level set or Snake. "
            "With no outlines yet, begin in the panel Segment a folder, and click a few objects."
        )

    @property
    def manifold(self) -> ShapeManifold:
        return ShapeManifold(self.required_model(), self.family.value or 0)

    def _list_families(self) -> None:
        model = self.model
        labels = ShapeManifold(model).labels if model else []
        names = [model.names.get(v, f"label {v}" if v else "all objects") for v in labels if model]
        self.family.offer(list(zip(names, range(len(names)))))
        self._draw()

    def _draw(self) -> None:
        wanted = self.model, self.family.value
        if self.model is None or self.pages.currentIndex() != 1 or wanted == self._drawn:
            return
        self._drawn, manifold, axes = wanted, self.manifold, self.embedding.cleared()
        figures.draw_embedding(axes, manifold.coordinates, manifold.examples)
        (self._cross,) = axes.plot([], [], "r+", markersize=12, zorder=9)
        self.point_at(*figures.plane_of(manifold.coordinates)[0])

    def point_at(self, x: float, y: float) -> None:
        """Show the shape at a place. Further dimensions are those of the nearest examples."""
        coordinates = self.manifold.coordinates
        apart = np.linalg.norm(figures.plane_of(coordinates) - (x, y), axis=1)
        point = np.average(coordinates, 0, (apart + 1e-9) ** -4.0)
        point[:2] = (x, y)[: len(point)]
        self.shape = self.manifold.shape_at(point)
        self._cross.set_data([x], [y])
        self.embedding.canvas.draw_idle()
        axes = self.view.cleared()
        axes.imshow(figures.flattened(self.shape), cmap="Blues", interpolation="bilinear")
        axes.set_axis_off()

    def _project(self) -> None:
        manifold, layer, options = (
            self.manifold,
            self.damaged.required("Labels layer"),
            self.projection.options,
        )
        mask, name = opened(layer), f"{layer.name} projected"

        def done(projection: Projection) -> None:
            add_result(self.viewer, projection.result, name)
            self.say(
                "Projected, with fit {fit:.2f} and atypicality {atypicality:.2f}.".format(
                    **projection.scores
                )
            )

        self.start(as_solver("Projecting", lambda: manifold.project(mask, **options)), done)
