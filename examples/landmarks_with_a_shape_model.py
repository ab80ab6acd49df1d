"""Learn nine landmarks from 24 specimens, and place them on a new one."""

import napari

import napari_shape_prior as nsp

viewer = napari.Viewer()
images, landmarks, specimen = viewer.open_sample("napari-shape-prior", "specimens")

model = nsp.train("asm", images, landmarks)
result = nsp.segment(specimen, model)
nsp.add_result(viewer, result, "fit")

print("Share of the variance in each mode:", nsp.Morphometrics(model).shares.round(2))

if __name__ == "__main__":
    napari.run()
