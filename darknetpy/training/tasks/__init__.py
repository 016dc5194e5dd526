"""What differs between training a detector and a classifier."""
