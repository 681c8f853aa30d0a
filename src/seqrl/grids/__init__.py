"""Many runs: every dataset with every method and seed."""
