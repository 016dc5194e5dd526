"""Starts a process for each device, and watches over them."""
