"""Running trained networks on new images."""
