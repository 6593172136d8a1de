"""Converting objects between the versions of a kind, so that nothing is lost or made up."""
