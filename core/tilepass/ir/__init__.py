"""The one IR that all four forms share."""
