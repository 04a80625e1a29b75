"""What the commands and notebooks both call. The `siamjax` package exports it."""
