"""The one place where napari layers become arrays, and results become layers."""
