"""What the training recipes cost."""
