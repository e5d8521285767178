"""Kernel integration: LS-SVMs, their tuning, and kernel dimension reduction."""
