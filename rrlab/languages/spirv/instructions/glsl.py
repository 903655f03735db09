"""GLSL.std.450, and the products of vectors and matrices."""
