"""Images and video: reading, writing and drawing."""
