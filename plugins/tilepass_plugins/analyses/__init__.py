"""What can be read off a program. Public: any plugin may import these."""
