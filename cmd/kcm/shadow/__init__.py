"""`kcm --shadow`: beside the live manager, writing nothing and reporting what it would write."""
