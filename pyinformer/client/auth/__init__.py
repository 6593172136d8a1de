"""Finding the API server's address and the credentials for it.

Start at `sources.py`, which chooses between a kubeconfig and the pod's service account. Each source
gives an `Endpoint` and a function that loads an `Identity`. `credentials.py` calls that function
again whenever the identity is due for a refresh.
"""
