"""Keeps a run within a device's memory."""
