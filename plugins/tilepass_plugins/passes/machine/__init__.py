"""Passes that add addresses and flags, and prepare code generation."""
