"""Settle a rough line on a filament, with no training."""

import napari

import napari_shape_prior as nsp

viewer = napari.Viewer()
image, line = viewer.open_sample("napari-shape-prior", "filament")

result = nsp.snake(image, line, ends="free")
nsp.add_result(viewer, result, "filament")

if __name__ == "__main__":
    napari.run()
