"""Models that predict a trajectory token by token."""
