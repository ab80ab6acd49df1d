"""Active shape models: a linear model of corresponding points, fitted to an image."""
