"""The protocols of logs, exec and port-forward, each over a connection that is already open."""
