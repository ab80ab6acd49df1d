"""A menu command that opens any image with its calibration.

napari picks readers by suffix alone, so a reader for ``*.tif`` would make it ask about every TIFF.
"""

import napari
from qtpy.QtWidgets import QFileDialog

from ..api.readers import read_layers
from ..layers.writing import add_layer


def open_calibrated() -> None:
    for layer in read_layers(QFileDialog.getOpenFileNames(None, "Open with calibration")[0]):
        add_layer(napari.current_viewer(), layer)
