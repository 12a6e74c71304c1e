"""One plan for all pieces: a sample's, with the variables, texts and labels that the pieces add."""

import copy
from collections import Counter
from collections.abc import Sequence

from uajax.data.plan import Reading
from uajax.data.vocabulary import MOST_TEXTS

_SECTIONS = ("series", "static")


def additions(plan: Reading, later: Reading) -> Reading:
    """The entries that a later reading by this plan added or changed."""
    return {
        section: {
            code: entry
            for code, entry in later[section].items()
            if entry != plan[section].get(code)
        }
        for section in (*_SECTIONS, "options", "label")
        if section in plan
    }


def undecided(plan: Reading, given: Reading) -> Reading:
    """A sample's plan without the codes that had no value there, since they may have elsewhere."""
    return {**plan} | {
        section: {
            code: entry
            for code, entry in plan[section].items()
            if entry.get("type") != "code" or code in given.get(section, ())
        }
        for section in _SECTIONS
        if section in plan
    }


def extended(plan: Reading, found: Sequence[Reading]) -> Reading:
    """With the `additions` of all pieces. Where they differ, the first with a value decides."""
    new = copy.deepcopy(dict(plan))
    spelling = str if plan["options"].get("case_sensitive") else str.casefold
    for added in found:
        new["options"] = added["options"] | new["options"]
        if classes := added.get("label", {}).get("classes"):
            new["label"]["classes"] = sorted({*classes, *new["label"].get("classes", ())})
    entries = [(s, c, e) for added in found for s in _SECTIONS for c, e in added.get(s, {}).items()]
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
        entry.get("name", code) for s in _SECTIONS for code, entry in new.get(s, {}).items()
    )
    for section in _SECTIONS:
        for code in new.get(section, {}).keys() - plan.get(section, {}).keys():
            if names[(added := new[section][code]).get("name")] > 1:
                added["name"] = f"{added['name']} ({code})"
    return new
