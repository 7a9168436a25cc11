"""Readers for data files. The entry point is `loader.read_dataset`."""
