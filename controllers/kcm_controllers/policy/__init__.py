"""The controllers that enforce budgets and quotas, and that scale by metrics."""
