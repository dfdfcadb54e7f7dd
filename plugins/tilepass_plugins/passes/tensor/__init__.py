"""Passes on whole tensors."""
