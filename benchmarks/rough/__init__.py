"""Large and odd objects, slow webhooks and mass failures, under kcm and the Go binary."""
