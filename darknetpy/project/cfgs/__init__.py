"""Fits a cfg to a set."""
