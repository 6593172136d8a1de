"""A whole operator beside its controller-runtime twin, on a real control plane."""
