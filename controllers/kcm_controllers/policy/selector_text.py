"""Formats a label selector as the Go binary prints it in Events and conditions."""

from pyinformer.api.meta.v1 import LabelSelector


def selector_text(selector: LabelSelector | None) -> str:
    """The format must match, or a hand-over would rewrite each condition that quotes a selector."""
    if selector is None:
        return "nil"
    wire = selector.to_dict()  # Decoded fields would stay in the cache, but this does not.
    labels = "".join(f"{k}: {v}," for k, v in sorted((wire.get("matchLabels") or {}).items()))
    expressions = "".join(
        f"LabelSelectorRequirement{{Key:{each['key']},Operator:{each['operator']},"
        f"Values:[{' '.join(each.get('values') or ())}],}},"
        for each in wire.get("matchExpressions") or ()
    )
    return (
        f"&LabelSelector{{MatchLabels:map[string]string{{{labels}}},"
        f"MatchExpressions:[]LabelSelectorRequirement{{{expressions}}},}}"
    )
