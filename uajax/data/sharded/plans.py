"""Adding to a plan the variables, texts and labels that its sample of the shards did not have."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from uajax.data.vocabulary import MOST_TEXTS

_SECTIONS = ("series", "static")
Reading = Mapping[str, Any]


def additions(plan: Reading, later: Reading) -> Reading:
    """The entries that a later reading by this plan added or changed."""
    return {
        section: {
            code: own for code, own in later[section].items() if own != plan[section].get(code)
        }
        for section in (*_SECTIONS, "options", "label")
        if section in plan
    }


def undecided(plan: Reading, given: Reading) -> Reading:
    """A sample's plan without the codes that had no value there, since they may have elsewhere."""
    return {**plan} | {
        section: {
            code: own
            for code, own in plan[section].items()
            if own.get("type") != "code" or code in given.get(section, ())
        }
        for section in _SECTIONS
        if section in plan
    }


def extended(plan: Reading, found: Sequence[Reading]) -> Reading:
    """With the `additions` of all pieces. Where they differ, the first with a value decides."""
    new = copy.deepcopy(dict(plan))
    spelling = str if plan["options"].get("case_sensitive") else str.casefold
    for own in found:
        new["options"] = own["options"] | new["options"]
        if classes := own.get("label", {}).get("classes"):
            new["label"]["classes"] = sorted({*classes, *new["label"].get("classes", ())})
    entries = [(s, c, e) for own in found for s in _SECTIONS for c, e in own.get(s, {}).items()]
    for section, code, entry in entries:
        known = new[section].get(code, {})
        if known.get("type") == "code" and code not in plan[section]:
            known = known | {"type": entry.get("type", "code")}
        new[section][code] = entry | known
        if "texts" in entry:
            seen = {*map(spelling, known.get("texts", ()))}
            more = [text for text in entry["texts"] if spelling(text) not in seen]
            new[section][code]["texts"] = [*known.get("texts", ()), *more][:MOST_TEXTS]
    # Two pieces may each have given one readable name to a code of their own.
    names = Counter(
        own.get("name", code) for s in _SECTIONS for code, own in new.get(s, {}).items()
    )
    for section in _SECTIONS:
        for code in new.get(section, {}).keys() - plan.get(section, {}).keys():
            if names[(own := new[section][code]).get("name")] > 1:
                own["name"] = f"{own['name']} ({code})"
    return new
