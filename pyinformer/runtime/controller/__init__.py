"""Controllers and background tasks: how they are declared, triggered and run."""
