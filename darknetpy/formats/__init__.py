"""Darknet's files, read and written without torch, so that a fault is reported at once."""
