"""`detector map -review`: the images and labels behind a score."""
