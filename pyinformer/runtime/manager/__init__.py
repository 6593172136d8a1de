"""The `Manager`: what is declared on it, how it starts and stops, and leader election."""
