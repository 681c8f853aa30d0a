"""Planners that denoise a whole plan at once."""
