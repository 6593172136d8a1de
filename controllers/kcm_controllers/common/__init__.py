"""What the controllers of several areas use. Nothing here imports a controller."""
