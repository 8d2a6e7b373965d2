"""These scripts run in the environment's Python, not in ours."""
