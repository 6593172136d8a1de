"""Perturbation testing: a scenario is played calmly, and then once with each fault that fits it.

`resilience` checks the arguments and sets the stage: a `cluster` that is a private copy of the
caller's control plane, and one of the `operators`, which a `fork_server` starts quickly.

A `run` plays the steps once, with a namespace, a proxy and a process of its own. It learns what the
operator asks from its `traffic`, and what is stored from etcd's `journal`. Its `activity` tells
when a step has settled, and its `history` then gives a checkpoint.

The `search` makes `calm` runs first. Their checkpoints, reduced to comparable `states`, are the
`reference`, and their writes are the `points` from which `planning` derives the `plans`, with
`restores` and `deletions`. A run that deviates from the reference is repeated alone, and only then
goes into the `report`.
"""
