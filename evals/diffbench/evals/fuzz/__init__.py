"""The campaign: generated models against every tool."""
