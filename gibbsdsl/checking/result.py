"""What `check` found."""

from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

type Status = Literal["passed", "FAILED", "not verified"]


class Outcome(NamedTuple):
    status: Status
    text: str


class Verdict(NamedTuple):
    """One test of one function."""

    name: str
    """The function, or "sweep" for a test of all the updates together."""
    subject: str
    status: Status
    text: str

    def __str__(self) -> str:
        return f"{self.status}: {self.subject}. {self.text}"


@dataclass(frozen=True, repr=False)
class Check:
    """Prints as a report. It is true if `ok`."""

    verdicts: tuple[Verdict, ...]
    false_alarm: float
    seed: int

    @property
    def ok(self) -> bool:
        """Whether no fault was found. `unverified` says what could not be tested."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        return [str(verdict) for verdict in self.verdicts if verdict.status == "FAILED"]

    @property
    def culprits(self) -> list[str]:
        return list(dict.fromkeys(v.name for v in self.verdicts if v.status == "FAILED"))

    @property
    def unverified(self) -> list[str]:
        return [str(verdict) for verdict in self.verdicts if verdict.status == "not verified"]

    @property
    def text(self) -> str:
        if not self.verdicts:
            return "Nothing to check: the plan uses no conditional or proposal of the model's own."
        if not self.ok:
            headline = f"Check failed: {', '.join(self.culprits)}."
        elif self.unverified:
            headline = "No fault was found, but not everything could be verified."
        else:
            headline = "Check passed."
        order = ["FAILED", "not verified", "passed"]
        lines = sorted(self.verdicts, key=lambda verdict: order.index(verdict.status))
        rate = f"False-alarm rate: at most {self.false_alarm:g} in all. Seed: {self.seed}."
        scope = "How fast the chains mix is not tested."
        return "\n".join([headline, *(f"- {line}" for line in lines), f"{scope} {rate}"])

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{escape(self.text)}</pre>'
