"""What `valid --out` writes, to show where and why a model is wrong."""
