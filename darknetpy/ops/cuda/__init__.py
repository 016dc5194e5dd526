"""What only a GPU runs: inference convolutions and CUDA graphs."""
