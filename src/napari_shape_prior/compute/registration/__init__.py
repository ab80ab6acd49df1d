"""Transforms between images, from their intensities or from landmarks."""
