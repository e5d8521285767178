"""Explanations and printable protocols of a fitted model."""
