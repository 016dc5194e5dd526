"""Benchmarks of finding faults in labels."""
