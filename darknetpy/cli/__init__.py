"""Darknet's command line."""
