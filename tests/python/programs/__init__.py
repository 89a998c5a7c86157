"""Seeded random models, run by eager PyTorch and after optimize, and compared."""
