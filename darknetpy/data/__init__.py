"""Images, data sets, their checks and augmentation."""
