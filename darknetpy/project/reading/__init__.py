"""Finds the images, labels, class names and split in what labelling tools export."""
