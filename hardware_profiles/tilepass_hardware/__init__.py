"""One plugin for each architecture, with its chips as TOML data."""
