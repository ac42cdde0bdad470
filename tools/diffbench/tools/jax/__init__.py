"""JAX, compiled by XLA."""
