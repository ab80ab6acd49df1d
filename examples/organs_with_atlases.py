"""Label a scan from ten labelled ones, and lay the best of them over it."""

import napari

import napari_shape_prior as nsp

viewer = napari.Viewer()
images, labels, scan = viewer.open_sample("napari-shape-prior", "organs")

model = nsp.train("atlas", images, labels)
result = nsp.segment(scan, model)
nsp.add_result(viewer, result, "organs")

best = max(result.atlas_fits, key=result.atlas_fits.get)
viewer.add_image(result.warped(best)[0], name=best, visible=False, **result.placement)

if __name__ == "__main__":
    napari.run()
