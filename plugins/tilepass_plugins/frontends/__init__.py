"""Ways into the tensor form."""
