"""Budgets, the training loop, and a run in memory."""
