"""Ways to build a model. Each module has `generate(settings, seed, index) -> Case`."""
