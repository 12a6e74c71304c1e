"""The names of variables and their texts: one spelling each, readable, and chosen or not."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from uajax.data.plan import Plan, Variable
from uajax.data.text import tidy
from uajax.errors import name_some, warn

MOST_TEXTS = 100  # whose spelling a plan keeps, for each variable


class Vocabulary:
    """Looks codes up in the plan, and adds those that it lacks.

    A code is what a table calls a variable. `dictionary` gives codes a readable name and a unit.
    """

    def __init__(self, plan: Plan, source: str, dictionary: Mapping[str, tuple[str, str]]) -> None:
        self.plan, self._source, self._dictionary = plan, source, dictionary
        self._planned = {*plan.series, *plan.static}
        self._merged: list[str] = []

    def known(self, names: Iterable[str], planned: Mapping[str, Variable]) -> dict[str, str]:
        """Each name as the code that the plan has for it, or else as it is."""
        plan = self.plan
        key = tidy if plan.event_stream else plan.loose
        codes = {key(v.name): code for code, v in planned.items() if v.name}
        codes |= {key(code): code for code in planned}
        found = {name: name if name in planned else codes.get(key(name), name) for name in names}
        if changed := [f"{name} as {code}" for name, code in found.items() if name != code]:
            plan.note(f"{self._source}: read {name_some(changed)}.")
        return found

    def codes(self, counts: Mapping[str, int], planned: Mapping[str, Variable]) -> dict[str, str]:
        """The same, where new names that differ only in letter case or spaces are one."""
        found = self.known(counts, planned)
        new = {name: counts[name] for name, code in found.items() if code not in planned}
        return found | self.spellings(new, (), exact=self.plan.event_stream)

    def spellings(
        self, counts: Mapping[str, int], known: Sequence[str], *, exact: bool = False
    ) -> dict[str, str]:
        """Each text in its known spelling, or else in its commonest one."""
        exact = exact or bool(self.plan.options.get("case_sensitive"))

        def key(text: str) -> str:
            return tidy(text) if exact else tidy(text).casefold()

        best, found = {key(text): text for text in known}, {text: text for text in known}
        for text in known:  # an export writes 2 as 2.0 if another row has a gap or a fraction
            if whole := re.fullmatch(r"(-?\d+)(\.0)?", text):
                best.setdefault(whole[1] + ("" if whole[2] else ".0"), text)
        for text in sorted(counts.keys() - found, key=lambda t: (t != tidy(t), -counts[t], t)):
            if len(known) < MOST_TEXTS:  # else the plan may lack a spelling that the model has
                best.setdefault(key(text), text)
            found[text] = best.get(key(text), text)
            if tidy(text) != tidy(found[text]) and found[text] not in known:
                self._merged.append(f"{text} as {found[text]}")
        return {text: found[text] for text in counts}

    def texts(self, variable: Variable, counts: Mapping[str, int]) -> dict[str, str]:
        """The spellings of a variable's texts, of which the plan keeps the commonest."""
        found, total = self.spellings(counts, variable.texts), Counter[str]()
        for text, count in counts.items():
            total[found[text]] += count
        new = sorted(total.keys() - {*variable.texts}, key=lambda text: (-total[text], text))
        variable.texts += new[: max(MOST_TEXTS - len(variable.texts), 0)]
        return found

    def report(self) -> None:
        """Warn of the spellings that were merged."""
        if merged := self._merged:
            warn(
                f"{self._source}: read {len(merged)} texts in their usual case "
                f"({name_some(merged)}); --case-sensitive keeps them apart"
            )
        self._merged = []

    def listed(self, option: str, codes: Iterable[str]) -> set[str]:
        """Those of the codes that a list option holds, by code or by readable name."""
        return set(self.plan.listed(option, codes, self.aliases))

    def aliases(self, code: str) -> list[str]:
        """All that a variable may be called."""
        name, readable = self.name(code), self._entry(code)[0]
        return [code, name, name.removesuffix(f" ({code})"), readable, f"{readable} ({code})"]

    def is_called(self, name: str, code: str) -> bool:
        """Whether an option's name, which may be empty for all, means this input."""
        return not name or self.plan.loose(name) in map(self.plan.loose, self.aliases(code))

    def select(self, series: Collection[str], static: Collection[str]) -> set[str]:
        """The codes to read. A list to keep holds for the static inputs once it names one."""
        codes = {*series, *static}
        if ignored := self.listed("ignore", codes):
            self.plan.note(f"{self._source}: ignored {name_some(sorted(ignored), 10)}.")
        kept = self.listed("keep", codes | self._planned)
        for inputs, planned, what in (
            (series, self.plan.series, "variables"),
            (static, self.plan.static, "static inputs"),
        ):
            if not kept.isdisjoint({*inputs, *planned}):
                ignored |= {*inputs} - kept
                self.plan.note(f"--keep leaves {len(kept & {*inputs})} of {len(inputs)} {what}.")
        return codes - ignored

    def name(self, code: str) -> str:
        """What the dataset calls a code."""
        names = (
            planned[code].name
            for planned in (self.plan.series, self.plan.static)
            if code in planned
        )
        return next(filter(None, names), code)

    def name_new(self) -> None:
        """Give new codes their readable names, with the code where two would share one."""
        entries = [*self.plan.series.items(), *self.plan.static.items()]
        new = {code: self._entry(code) for code, _ in entries if code not in self._planned}
        codes = {code for code, _ in entries}
        uses = Counter((new[code][0] if code in new else "") or self.name(code) for code in codes)
        for code, variable in entries:
            name, unit = new.get(code, ("", ""))
            if name and name != code:
                variable.name = name if uses[name] == 1 else f"{name} ({code})"
            variable.unit = variable.unit or unit
        self._name_categories()
        if self._dictionary and new:
            named = sum(bool(name) for name, _ in new.values())
            self.plan.note(f"The dictionary names {named} of {len(new)} codes.")

    def _name_categories(self) -> None:
        plan = self.plan
        inputs = {
            plan.loose(code): variable for code, variable in (plan.series | plan.static).items()
        }
        for key, (name, _) in self._dictionary.items():
            code, _, value = key.rpartition("=")
            if code and (variable := inputs.get(plan.loose(plan.renamed(code)))):
                variable.categories[value.removesuffix(".0")] = name

    def _entry(self, code: str) -> tuple[str, str]:
        """MEDS writes an item's number as the second part of a code, as in LAB//50902//mEq/L."""
        item = "".join(code.split("//")[1:2])
        return self._dictionary.get(item) or self._dictionary.get(code) or ("", "")
