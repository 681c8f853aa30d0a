"""Off-policy evaluation: judging a policy from logs alone."""
