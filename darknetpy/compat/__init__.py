"""The functions and structures of Darknet's `darknet.py`."""
