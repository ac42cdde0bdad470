"""Autodiff tools and baselines."""
