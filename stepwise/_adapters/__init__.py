"""Third-party estimators behind one interface, with held-out predictions."""
