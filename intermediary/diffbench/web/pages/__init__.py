"""Each function here gathers what one template shows."""
