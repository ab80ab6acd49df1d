"""Level sets and snakes with a learned appearance and a shape manifold."""
