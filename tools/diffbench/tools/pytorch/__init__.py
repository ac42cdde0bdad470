"""PyTorch, in eager mode."""
