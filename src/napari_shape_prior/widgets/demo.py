"""Open napari on the finished demo."""

from typing import Any

import napari

from ..layers.writing import add_layer, add_result, model_layer
from ..samples.demo import Demo


def show(demo: Demo) -> Any:
    viewer = napari.Viewer(title="napari-shape-prior demo")
    add_layer(viewer, model_layer(demo.model, "cell model"))
    viewer.add_image(demo.sample.image, name="cells")
    viewer.add_points(demo.sample.points, name="clicks", size=3, face_color="yellow")
    add_result(viewer, demo.result, "outlines")[0].contour = 1
    viewer.reset_view()
    _, panel = viewer.window.add_plugin_dock_widget("napari-shape-prior", "Level set")
    panel.say(
        "A model learned from two outlined images, and outlined these cells from one click "
        "each. Press Run to repeat that, or tick the box and click a cell."
    )
    return viewer
