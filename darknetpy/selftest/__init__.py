"""Checks every native kernel against its reference."""
