"""Outlining cells from clicks, by walking their edges (CoMBO) or by marking their regions."""
