"""Seeded synthetic samples, for the sample menu, the demo and the tests."""
