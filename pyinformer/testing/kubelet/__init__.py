"""Simulated kubelets, whose nodes are real objects and whose pods run no container."""
