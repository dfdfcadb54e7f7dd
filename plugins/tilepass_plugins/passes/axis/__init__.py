"""Passes that schedule vector tasks."""
