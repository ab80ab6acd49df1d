"""The methods that learn from examples. None imports another."""
