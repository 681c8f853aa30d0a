"""Values learned by temporal differences, for the critic and the planners."""
