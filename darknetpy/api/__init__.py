"""The Python API. Its public names are those of `darknetpy` and `darknetpy.darknet`."""
