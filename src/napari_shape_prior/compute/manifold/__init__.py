"""Etyngier, Keriven and Ségonne, "Projection onto a shape manifold for image segmentation with
prior" (2007). Sections and equations are numbered as there."""
