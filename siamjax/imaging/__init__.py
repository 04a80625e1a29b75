"""NumPy and SciPy operations on single frames and masks."""
