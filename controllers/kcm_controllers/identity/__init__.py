"""Controllers of accounts, tokens and certificates."""
