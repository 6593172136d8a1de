"""Controllers and background work. Imports point down this list.

- `background/` has tasks and daemons.
- `loop/` takes a controller from changes to keys, and from a key to its reconcile.
- `declaring/` has what a program writes down: `Controller`, its triggers and its finalizer.
- `context/` is what a reconcile is given.
- `children/` applies and prunes.

The files beside these folders are what all of them share.
"""
