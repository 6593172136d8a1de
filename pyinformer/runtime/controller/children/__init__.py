"""What `ctx.apply`, `ctx.apply_all` and `ctx.create_if_absent` do.

`apply.py` has the flow. A body is first put into the form that the server stores (`bodies.py`),
and no request is sent if the cache shows that it would change nothing (`up_to_date.py`). Otherwise
the owner must be allowed to write it (`ownership.py`), fields that a predecessor shares become ours
(`take_over.py`), and the apply is sent, though not at full speed against another writer
(`fights.py`). If the server refuses it over someone else's field, that is cleared (`leftovers.py`).
If it refuses a change of an immutable field, `recreating.py` may replace the child, unless
that would lose data (`stored_data.py`). When the reconcile has returned, `sets.py` deletes what a
set no longer lists.

A child outside its owner's namespace has a mark in place of an owner reference (`anywhere.py`).
"""
