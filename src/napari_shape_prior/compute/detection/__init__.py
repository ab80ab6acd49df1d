"""Find the objects in an image: proposals from appearance, and a shape search where they fail."""
