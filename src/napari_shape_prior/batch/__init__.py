"""Folders in, folders out."""
