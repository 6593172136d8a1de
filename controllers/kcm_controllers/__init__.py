"""The built-in controllers of Kubernetes, on pyinformer's public API. Internal to kcm."""
