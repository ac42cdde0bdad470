"""The parts that operator declarations share: draws, shape rules, rounding and reach."""
