"""Readers of other tools' annotations: XML, JSON and tables of boxes."""
