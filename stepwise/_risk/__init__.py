"""The risk model: the clinical stage, and what each test adds to it."""
