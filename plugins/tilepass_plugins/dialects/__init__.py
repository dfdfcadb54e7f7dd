"""The operations of each form. Public: any plugin may import them."""
