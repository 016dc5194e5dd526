"""A model at work on the network: Darknet's streams and posts, and the HTTP service."""
