"""pyinformer beside its peers, on recorded event streams. Run with `make bench`."""
