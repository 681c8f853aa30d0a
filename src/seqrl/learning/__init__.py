"""From data or an environment to a trained policy: offline, online, fine-tuning and auto."""
