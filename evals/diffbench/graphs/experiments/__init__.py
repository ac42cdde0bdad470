"""GenDice's four experiments: what they run, and what their results are. Nothing here writes."""
