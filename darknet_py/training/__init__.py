"""Training: one update, and whole runs."""
