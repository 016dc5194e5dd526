"""What runs a network's graph on each kind of device."""
