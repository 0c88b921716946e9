"""The cases of compare_ops.py: a module for each family of operations."""
