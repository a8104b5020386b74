"""The text of `explain()`, from what each view says that it needs."""

import collections
from collections.abc import Sequence

from agnostic_loader.execution.view import Need, View

Amounts = dict[str, str]
"""How much of each field is wanted and why, as in "whole, since ...". Others are not wanted."""

_MOST_INPUTS_NAMED = 3


def explain(view: View, wanted: Amounts) -> list[str]:
    """What each view does, from the source up, where `wanted` is what is asked of the last."""
    lines: list[str] = []
    for each in view.chain():
        lines[:0] = filter(
            None, [*each.explain_reads(wanted), *_inputs(each, wanted), each.summary]
        )
        made = {need.into for need in each.needs}
        kept = {name: amount for name, amount in wanted.items() if name not in made}
        wanted = _needed(each, each.needs, wanted, kept)
        if each.calls_user and each.parent:
            amount = f"whole, since {each.title} gets whole records"
            wanted = dict.fromkeys(each.parent.schema.fields, amount)
    return lines


def _needed(view: View, needs: Sequence[Need], wanted: Amounts, found: Amounts) -> Amounts:
    """Adds to `found` what the view needs of one of its inputs, to give what is `wanted`."""
    for need in needs:
        if need.field and need.into in wanted and not found.get(need.field, "").startswith("whole"):
            found[need.field] = wanted[need.into]
            if need.whole:
                found[need.field] = f"whole, since {view.summary} {need.whole}"
            elif need.cuts:
                found[need.field] = f"in part, since {view.summary} keeps only some rows"
    return found


def _inputs(view: View, wanted: Amounts) -> list[str]:
    """Inputs that are alike, as most parts of a concatenation are, share their lines."""
    alike = collections.defaultdict[tuple[str, ...], dict[str, None]](dict)
    for other in view.inputs:
        explained = tuple(explain(other.view, _needed(view, other.needs, wanted, {})))
        alike[explained][other.label] = None
    lines = []
    for own, labels in alike.items():
        named = ", ".join(list(labels)[:_MOST_INPUTS_NAMED])
        if len(labels) > _MOST_INPUTS_NAMED:
            named += f" and {len(labels) - _MOST_INPUTS_NAMED:,} more"
        lines += [f"from {named}:", *(f"  {line}" for line in own)]
    return lines
