"""The one training loop, and what surrounds it: budgets, hardware, checkpoints and run folders."""
