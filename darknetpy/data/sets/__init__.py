"""Lists of labelled images, and the checks on them."""
