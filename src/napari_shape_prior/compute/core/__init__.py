"""Images, grids, interpolation, objects and progress: what every other part builds on."""
