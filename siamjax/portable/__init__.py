"""Segmenters for other programs: ONNX graphs and bioimage.io packages."""
