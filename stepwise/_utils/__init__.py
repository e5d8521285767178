"""Shared utilities: argument validation, seeds, threads and batches."""
