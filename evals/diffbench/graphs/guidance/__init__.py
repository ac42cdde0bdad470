"""The parts of the `guided` strategy. docs/generator.md says how they fit together."""
