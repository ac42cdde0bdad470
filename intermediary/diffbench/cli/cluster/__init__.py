"""A campaign across the workers of a Dask cluster. Only a client ever contacts a scheduler."""
