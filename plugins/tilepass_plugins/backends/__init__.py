"""Ways out of the machine form."""
