"""Finding the shapes and poses that explain an image, before any contour moves."""
