"""Models of a task and of its logging controller, which policies are trained and judged in."""
