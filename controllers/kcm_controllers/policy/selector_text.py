"""A label selector as the Go binary prints it in Events and conditions."""

from pyinformer.api.meta.v1 import LabelSelector


def selector_text(selector: LabelSelector | None) -> str:
    """With any other spelling, a hand-over would rewrite the conditions that quote one."""
    if selector is None:
        return "nil"
    labels = "".join(f"{key}: {value}," for key, value in sorted(selector.match_labels.items()))
    expressions = "".join(
        f"LabelSelectorRequirement{{Key:{each.key},Operator:{each.operator},"
        f"Values:[{' '.join(each.values)}],}},"
        for each in selector.match_expressions
    )
    return (
        f"&LabelSelector{{MatchLabels:map[string]string{{{labels}}},"
        f"MatchExpressions:[]LabelSelectorRequirement{{{expressions}}},}}"
    )
