"""From records to findings and comparisons. Everything here reads archives, and nothing imports torch."""
