"""Training. `launch` supervises one `rank` process per device, each of which runs `loop`."""
