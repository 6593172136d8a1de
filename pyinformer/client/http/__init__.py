"""HTTP to the API server: connection pools, requests and watch streams."""
