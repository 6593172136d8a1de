"""kcm's HTTPS port."""
