"""Plots of a study. Matplotlib is imported on first use."""
