"""Third-party libraries that the test group installs on Python 3.14 only."""

import sys

import pytest


def import_optional(module_name):
    """Import the module, or skip the calling test on a Python version that does not install it."""
    if sys.version_info < (3, 15):
        __import__(module_name)
    return pytest.importorskip(
        module_name,
        reason=f"{module_name.partition('.')[0]} has no build for this Python and scikit-learn",
    )
