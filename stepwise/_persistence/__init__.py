"""The model file format, its type registry and its migrations."""
