"""Shapes as signed distance functions, their poses, and deformable templates made of them."""
