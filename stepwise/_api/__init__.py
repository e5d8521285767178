"""The public functions and classes that fit and apply a model."""
