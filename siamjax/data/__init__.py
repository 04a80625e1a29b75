"""From paired images and labels to what a model learns from. No JAX."""
