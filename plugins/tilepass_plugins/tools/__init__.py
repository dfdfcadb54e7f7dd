"""The plugin author's commands."""
