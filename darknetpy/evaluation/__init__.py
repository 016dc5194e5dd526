"""Scoring a network on labelled images."""
