"""Whatever both trains and evaluates."""
