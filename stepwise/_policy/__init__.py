"""The testing policy: how it is fitted, and how it is applied to patients."""
