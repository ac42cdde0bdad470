"""What the autodiff tools have in common."""
