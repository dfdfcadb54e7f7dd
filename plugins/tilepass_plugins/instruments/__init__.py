"""Hooks around every pass."""
