"""Benchmarks of the ways to put a trained model to work."""
