"""Label images as tables, outlines and pictures that other programs read."""
