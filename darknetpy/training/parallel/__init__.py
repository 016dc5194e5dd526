"""How replicas share the work and stay equal."""
