"""Benchmarks of reading data sets."""
