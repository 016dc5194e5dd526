"""Writes a network in other runtimes' formats."""
