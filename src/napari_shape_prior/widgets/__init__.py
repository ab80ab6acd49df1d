"""Thin panels over one shared runner."""
