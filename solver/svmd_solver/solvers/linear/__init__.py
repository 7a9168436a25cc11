"""Solvers for linear models, which maintain the weight vector explicitly."""
