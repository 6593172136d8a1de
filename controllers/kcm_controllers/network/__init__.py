"""The controllers that tell where Services lead, and which addresses they may have."""
