"""Train on four outlined images, then outline touching cells from one click each."""

import napari

import napari_shape_prior as nsp

viewer = napari.Viewer()
images, labels, cells, clicks = viewer.open_sample("napari-shape-prior", "cells")

model = nsp.train("manifold", images, labels)
result = nsp.level_set(cells, clicks, model=model)
nsp.add_result(viewer, result, "outlines")

table = nsp.measure(result)
print(f"{len(table['label'])} cells, of {min(table['area_px2'])} to {max(table['area_px2'])} px")

if __name__ == "__main__":
    napari.run()
