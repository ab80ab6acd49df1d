"""The shape manifold of Etyngier, Keriven and Ségonne (2007), and the model built on it."""
