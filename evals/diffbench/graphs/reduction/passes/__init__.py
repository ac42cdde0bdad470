"""The ways to simplify a model. A pass only proposes: it neither validates nor runs anything."""
