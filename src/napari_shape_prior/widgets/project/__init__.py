"""The panel that leads from a folder of images to a table."""
