"""What objects look like, learned from examples: a region part and a boundary part."""
