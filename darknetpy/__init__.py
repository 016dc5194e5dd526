"""Darknet's numbers, files and command line, on PyTorch."""
