"""Level sets and snakes, with or without a model."""
