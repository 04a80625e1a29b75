"""Tasks, losses, the one train step and the one loop."""
