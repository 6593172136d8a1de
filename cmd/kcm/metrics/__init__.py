"""kcm's metrics as the Go binary has them. Each controller declares its own."""
