"""What the benchmarks share: their projects, models and timing."""
