"""Finding the API server's address and the credentials for it."""
