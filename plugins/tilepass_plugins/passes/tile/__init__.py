"""Passes that make and improve loops over tiles."""
