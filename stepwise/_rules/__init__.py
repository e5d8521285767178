"""Referral rules, which rank patients for testing, and cut-offs on their scores."""
