"""Sequential minimal optimization (SMO). The docstring of method.py describes the algorithm."""
