"""Running policies in environments, and scoring them."""
