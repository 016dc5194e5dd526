"""The detection heads' loss and decoding, and their references."""
