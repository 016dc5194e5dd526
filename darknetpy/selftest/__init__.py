"""Checks every native kernel against its twin."""
