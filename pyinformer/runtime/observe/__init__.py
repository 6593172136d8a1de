"""What a running manager shows of itself: metrics, logs, the trace and their HTTP routes."""
