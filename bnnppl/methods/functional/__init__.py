"""Inference on functions and their moments, rather than on sampled weights."""
