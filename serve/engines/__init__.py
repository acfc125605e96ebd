"""Choosing, building, checking and keeping the engine that runs a bundle on this machine."""
