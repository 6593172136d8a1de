"""The controllers of PodDisruptionBudgets, ResourceQuotas and HorizontalPodAutoscalers."""
