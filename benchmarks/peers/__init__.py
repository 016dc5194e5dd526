"""The other programs that the benchmarks are measured against."""
