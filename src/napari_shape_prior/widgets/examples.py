"""Choose outlined examples, from layers or from folders."""

import re
from typing import Any

from qtpy.QtWidgets import QLabel, QSizePolicy, QTabWidget

from ..layers.reading import DERIVED, RESULT
from .controls import Form, LayerChoice, PathChoice, of_kind, side_by_side
from .panel import Panel

_COPY_NUMBER = re.compile(r" \[\d+\]$")
"""What napari adds to the name of a second layer that has the same one."""


def is_example(layer: Any) -> bool:
    return "example" in layer.name.lower()


def is_input(layer: Any) -> bool:
    """Whether a layer is likely to be meant for segmenting: neither an example nor made by us."""
    return not is_example(layer) and not {RESULT, DERIVED} & layer.metadata.keys()


def _may_be_outlines(layer: Any) -> bool:
    """Previews and the marks of inferred parts are no examples."""
    return of_kind("Labels", "Shapes", "Points")(layer) and DERIVED not in layer.metadata


def _by_class(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """If an image has several layers of outlines, each layer is the class that it is named for."""
    images = [image for image, _ in pairs]
    if None in images or len(set(images)) == len(images):
        return pairs
    return [
        (image, {_COPY_NUMBER.sub("", own.name): own for other, own in pairs if other is image})
        for image in dict.fromkeys(images)
    ]


class Examples(QTabWidget):
    def __init__(self, panel: Panel, shapes_alone: bool = False) -> None:
        super().__init__()
        viewer, layers, folders = panel.viewer, Form(), Form()
        self.addTab(layers, "From layers")
        self.addTab(folders, "From folders")
        self._shapes_alone = shapes_alone
        self._pairs: list[tuple[Any, Any]] = []
        self.image = layers.add(
            LayerChoice(
                viewer,
                of_kind("Image"),
                "none: shapes alone" * shapes_alone,
                lambda layer: self._preferred(layer, viewer),
            ),
            "Image",
            "An example image, or a stack of them.",
        )
        self.labels = layers.add(
            LayerChoice(
                viewer,
                _may_be_outlines,
                "",
                lambda layer: self._preferred(layer, viewer),
            ),
            "Outlines",
            "Its Labels or Shapes, with some or all objects outlined; or its landmarks as Points.",
        )
        add = panel.button(
            "Add pair",
            "To learn from several images, add each with its outlines. For classes, add an image "
            "again with a layer for each, or with one named background.",
            self._add,
        )
        layers.add(side_by_side(add, panel.button("Clear", "Forget the added pairs.", self._clear)))
        self._count = layers.add(QLabel())
        self.images_folder = folders.add(PathChoice(), "Images", "The folder of example images.")
        self.labels_folder = folders.add(
            PathChoice(),
            "Outlines",
            "The folder of label images, outlines or a TPS file. Files pair up by name.",
        )
        self._clear()
        self.setCurrentIndex(0 if len(viewer.layers) else 1)
        self.labels.currentIndexChanged.connect(self._offer_layers)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)

    @staticmethod
    def _preferred(layer: Any, viewer: Any) -> bool:
        if any(map(is_example, viewer.layers)):
            return is_example(layer)
        return is_input(layer) and not layer.name.startswith("damaged")

    def _offer_layers(self) -> None:
        if self.labels.value is not None and not (
            self.images_folder.value or self.labels_folder.value
        ):
            self.setCurrentIndex(0)

    def _pair(self) -> tuple[Any, Any]:
        image = self.image.value if self._shapes_alone else self.image.required("Image layer")
        return image, self.labels.required("Labels, Shapes or Points layer with examples")

    def _add(self) -> None:
        if self._pair() not in self._pairs:
            self._pairs.append(self._pair())
        self._count.setText(f"{len(self._pairs)} added; these are the examples.")

    def _clear(self) -> None:
        self._pairs.clear()
        self._count.setText("None added; the pair above is used.")

    @property
    def value(self) -> tuple[Any, Any]:
        """The images and the labels, as ``train`` takes them."""
        if self.currentIndex():
            images = (
                self.images_folder.value
                if self._shapes_alone
                else self.images_folder.required("the folder of images")
            )
            return images, self.labels_folder.required("the folder of outlines")
        images, labels = map(list, zip(*_by_class(self._pairs or [self._pair()])))
        return None if None in images else images, labels
