"""One step of one replica: forward, backward and the update."""
