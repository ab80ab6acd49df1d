"""Arrays and spacing in, results out. Nothing here imports napari or Qt, or opens a file."""
