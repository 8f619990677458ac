"""Choosing a pool, watching the model and projecting the book."""
