"""Darknet's augmented training samples."""
