"""`init`: from a folder of labelled images to a project that trains."""
