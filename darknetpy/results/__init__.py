"""All that comes after the boxes: tiles, tracks, and what is printed, drawn and saved."""
