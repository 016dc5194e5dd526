"""Native kernels, each with its wrapper and its plain reference."""
