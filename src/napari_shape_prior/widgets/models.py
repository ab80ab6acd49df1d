"""Panels that choose, load, save and train models. Each model is a layer of the viewer."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from qtpy.QtWidgets import QFileDialog

from ..api.images import Layout
from ..api.opening import as_raster, opened
from ..api.pairing import paired
from ..api.segmenting import segmenting
from ..api.showing import raster_layer
from ..api.training import training
from ..compute.core.progress import Solver, as_one_step, as_solver
from ..compute.core.results import Result
from ..compute.methods.registry import METHODS
from ..files.models import SUFFIX, Model, load
from ..files.raster import Raster
from ..layers.reading import DERIVED, MODEL
from ..layers.writing import add_layer, add_result, model_layer
from .controls import LayerChoice, Settings, file_to_write, of_kind, side_by_side
from .examples import Examples
from .panel import Panel

EXAMPLE_IMAGES = "shape_prior_example_images"
"""In the metadata of the layer of a model that was trained in this window."""
_PREDICTION = "shape_prior_prediction"
"""In the metadata of the layers that show what a model that has just been trained can do."""
MODEL_FILES = f"Models (*{SUFFIX})"


class ModelPanel(Panel):
    """``method`` is that of the models that suit the panel."""

    def __init__(self, napari_viewer: Any, method: str, none: str = "") -> None:
        super().__init__(napari_viewer)
        self.method = method
        self.models = LayerChoice(
            self.viewer,
            lambda layer: MODEL in layer.metadata and layer.metadata[MODEL].method == method,
            none,
        )
        self.models.setToolTip("A model that was trained or loaded. Each is a layer of its own.")
        opening = self.button("Load", "Open a saved model.", self._ask_to_load)
        saving = self.button("Save", "Save the chosen model to one file.", self._ask_to_save)
        self.top.add(side_by_side(self.models, opening, saving), "Model")
        self.viewer.layers.events.inserted.connect(self._match_units, position="first")
        self.viewer.layers.events.inserted.connect(self._centre_first, position="last")

    def _match_units(self) -> None:
        """napari stops using units if any layer's disagree, even an empty one's."""
        if others := [layer for layer in self.viewer.layers if MODEL not in layer.metadata]:
            for layer in self.viewer.layers:
                if MODEL in layer.metadata and layer.units != others[-1].units[-2:]:
                    layer.units = others[-1].units[-2:]

    def _centre_first(self, event: Any) -> None:
        """napari centres the view on its first layer, and a model's should not count as that."""
        if [layer for layer in self.viewer.layers if MODEL not in layer.metadata] == [event.value]:
            dims = self.viewer.dims
            dims.current_step = tuple((steps - 1) // 2 for steps in dims.nsteps)
            self.viewer.reset_view()

    @property
    def model(self) -> Model | None:
        return None if self.models.value is None else self.models.value.metadata[MODEL]

    def required_model(self) -> Model:
        if self.model is None:
            raise ValueError("There is no model yet. Train or load one.")
        return self.model

    def add_model(self, model: Model, name: str = "") -> None:
        if model.method != self.method:
            raise ValueError(
                f"That is a model for the {model.method} method. "
                f"This panel needs one for {self.method}."
            )
        selected = set(self.viewer.layers.selection)
        layer = add_layer(self.viewer, model_layer(model, name or f"{model.method} model"))
        self.viewer.layers.selection = selected or {layer}
        self.models.value = layer
        self.say(model.summary)

    def load(self, path: Path) -> None:
        self.start(
            as_solver("Loading", lambda: load(path)), lambda model: self.add_model(model, path.stem)
        )

    def _ask_to_load(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a model", "", MODEL_FILES)[0]:
            self.load(Path(path))

    def _ask_to_save(self) -> None:
        model = self.required_model()
        if path := file_to_write(self, f"{model.method}{SUFFIX}", MODEL_FILES):
            self.start(
                as_solver("Saving", lambda: model.save(path)), lambda _: self.say(f"Saved {path}.")
            )

    def add_training(self, shapes_alone: bool = False) -> None:
        """Add the page on which models of the panel's method are trained."""
        page = self.page("Train")
        self.examples = page.add(Examples(self, shapes_alone))
        self.training = Settings(page, METHODS[self.method].training)
        page.footer.add(self.button("Train", "Learn a model from the examples.", self._train))

    def _train(self) -> None:
        pairs, skipped = paired(*self.examples.value)
        layout, options = self.training.layout, self.training.options
        is_file = self.examples.currentIndex() == 1

        def solver() -> Solver[Model]:
            model = yield from training(self.method, pairs, skipped, layout, options)
            import_module("matplotlib.figure")  # so that showing the model stalls the window less
            return model

        def done(model: Model) -> None:
            self.hide_prediction()
            self.add_model(model)
            self.models.value.metadata[EXAMPLE_IMAGES] = [image for image, _ in pairs]
            self.pages.setCurrentIndex(min(1, self.pages.count() - 1))
            image, shown = pairs[0][0], self._image_in_sight()
            if image is not None and (is_file or shown is None):
                self._predict(model, image, layout, True)
            elif image is not None:
                is_alike = shown.ndim == len(as_raster(image).data.shape)
                self._predict(
                    model, opened(shown), layout if is_alike else replace(layout, axes=None), False
                )

        self.start(solver(), done)

    def _image_in_sight(self) -> Any:
        images = filter(of_kind("Image"), reversed(self.viewer.layers))
        return next((layer for layer in images if layer.visible), None)

    def hide_prediction(self, but: Any = None) -> None:
        """That which followed training. It would lie over, or under, a result for another image."""
        for layer in self.viewer.layers:
            if layer.metadata.pop(_PREDICTION, False) and layer is not but:
                layer.visible = False

    def _predict(self, model: Model, image: Any, layout: Layout, show_image: bool) -> None:
        """A run of its own, so that an error or Cancel leaves the model in the viewer."""

        def solver() -> Solver[tuple[Raster, Result]]:
            raster = as_raster(image)
            try:
                steps = segmenting(raster, model, None, None, layout, None, {})
                return raster, (yield from as_one_step(steps, "Trying it on an image", 1))
            except ValueError as error:
                raise ValueError(
                    f"{model.summary} It was not tried on an image: {error}"
                ) from error

        def done(found: tuple[Raster, Result]) -> None:
            raster, result = found
            self.say(model.summary)
            if not result.objects:
                return
            if show_image:
                data, attributes, kind = raster_layer(raster, False, layout)
                name = f"example {attributes['name']}"
                layer = add_layer(self.viewer, (data, attributes | {"name": name}, kind))
                layer.metadata[_PREDICTION] = True
            for layer in add_result(self.viewer, result, "prediction"):
                layer.metadata.update({DERIVED: True, _PREDICTION: True})  # and so is no example

        self.start(solver(), done)
