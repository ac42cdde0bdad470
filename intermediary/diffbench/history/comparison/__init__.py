"""Says what changed between two sets of runs. docs/history.md gives the rules."""
