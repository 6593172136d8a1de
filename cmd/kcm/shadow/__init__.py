"""`kcm --shadow`, which runs beside the live manager and only reports what it would write."""
