"""The processes in which `assert_resilient` runs a manager."""
