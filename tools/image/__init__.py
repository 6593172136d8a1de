"""`make image`: kcm's container image, built without a container engine."""
