"""Builds and loads the native libraries, and registers their ops with torch."""
