"""Layers wired into a network: first as a checked description, then as a torch module."""
