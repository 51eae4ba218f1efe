"""How a benchmark declares a metric: all that verdicts, rankings and reports know of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from math import inf
from typing import Any, Literal, NamedTuple, Self, get_args

from steerexp.core.errors import SteerexpError, listing

Better = Literal["higher", "lower"]
Unit = Literal["share", "points", "words", "count"]  # a share is a fraction, shown in percent
Guard = Literal["strict", "coverage"]
Shown = Literal["always", "unless_zero"]

Headline = Mapping[str, Better]
Values = Mapping[str, float]  # of one arm's metrics, by name
Curve = dict[str, list[float]]  # metrics by name, all over the same steps
WORDS = "words"  # the steps of a curve over the length of responses

KEPT_COVERAGE = 0.5  # a coverage has collapsed below this share of the baseline's
ROUNDING = 1e-9
# Standard ratios that are shown in percent but can exceed 1.
_UNBOUNDED_RATIOS = "wer", "insertion_rate", "relative_rating"


class Fault(NamedTuple):
    """A kind of degenerate output, and its test on an arm's values and the baseline's (or {})."""

    name: str
    is_present: Callable[[Values, Values], bool]


@dataclass(frozen=True)
class Metric:
    """`label` is its name in print, where that is more than `name` with spaces.

    Runs are compared by the headline metrics, of which the first decides. `shown` puts another
    metric in a run's main table.

    A `guard` keeps the easy way out, such as saying nothing, from counting as a gain:

    - "strict": no gain makes up for a loss beyond `tolerance`, in a verdict or in a sweep.
    - "coverage", for how much of the truth is said: its collapse is a fault, and the frontier draws
      it against the deciding metric. As a headline metric, it bars a setting that loses more than
      `report.max_recall_loss` of it.

    `complement` names one minus this share, which the frontier then draws against the coverage.

    `maximum` declares the range [0, maximum], which limits the interval of a change. A share
    defaults to 1, and the other units are unbounded.
    """

    name: str
    label: str = ""
    better: Better | None = None
    unit: Unit = "share"
    is_headline: bool = False
    shown: Shown | None = None
    guard: Guard | None = None
    tolerance: float = 0.0
    fault: Fault | None = None
    complement: str = ""
    maximum: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", self.label or self.name.replace("_", " "))
        for key, choices in ("better", Better), ("unit", Unit), ("shown", Shown), ("guard", Guard):
            if (value := getattr(self, key)) not in (None, *get_args(choices)):
                raise SteerexpError(
                    f"the metric {self.name} has {key}={value!r}, "
                    f"which is none of {listing(get_args(choices))}"
                )
        if (self.is_headline or self.guard) and not self.better:
            raise SteerexpError(f"the metric {self.name} must say if higher or lower is `better`")

    def as_headline(self) -> Self:
        return replace(self, is_headline=True)

    @property
    def scale(self) -> int:
        """From its value to the number that is shown."""
        return 100 if self.unit == "share" else 1

    @property
    def upper_bound(self) -> float:
        if self.maximum is not None:
            return self.maximum
        is_fraction = self.unit == "share" and self.name.split("/")[-1] not in _UNBOUNDED_RATIOS
        return 1.0 if is_fraction else inf

    def merit(self, value: float) -> float:
        """A value or a change, signed so that more is better."""
        return -value if self.better == "lower" else value

    def allowance(self, max_coverage_loss: float) -> float:
        """How much a guard may lose. `max_coverage_loss` is in hundreds of shown points."""
        return self.tolerance if self.guard == "strict" else max_coverage_loss * 100 / self.scale

    def loses_too_much(self, change: float, max_coverage_loss: float) -> bool:
        return -self.merit(change) > self.allowance(max_coverage_loss) + ROUNDING

    def find_fault(self, values: Values, baseline: Values) -> str | None:
        if self.name not in values:
            return None
        if self.guard == "coverage" and values[self.name] < (
            KEPT_COVERAGE * baseline.get(self.name, 0)
        ):
            return f"{self.label} collapsed"
        return self.fault.name if self.fault and self.fault.is_present(values, baseline) else None

    def as_json(self) -> dict[str, Any]:
        """For `Metric(**...)`. A stored run has its verdict already, and so needs no `fault`."""
        return {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default and field.name != "fault"
        }


class Declarations:
    """A benchmark's metrics, in the order in which they are shown. Of two namesakes, the later."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._by_name = {metric.name: metric for metric in metrics}

    def __iter__(self) -> Iterator[Metric]:
        return iter(self._by_name.values())

    def __getitem__(self, name: str) -> Metric:
        """`official/random/f1` is shown as `f1` is. What is not declared is a plain share."""
        if name in self._by_name:
            return self._by_name[name]
        *scopes, last = name.split("/")
        unscoped = self._by_name.get(last) or Metric(last)
        label = " ".join([*scopes, unscoped.label])
        return Metric(name, label, unscoped.better, unscoped.unit, maximum=unscoped.maximum)

    @property
    def headline(self) -> list[Metric]:
        return [metric for metric in self if metric.is_headline]

    def guards(self, values: Values) -> list[Metric]:
        """Those of these values that can bar a setting, the least tolerant first."""
        guards = (
            metric
            for metric in self
            if metric.name in values
            and (metric.guard == "strict" or (metric.guard == "coverage" and metric.is_headline))
        )
        return sorted(guards, key=lambda metric: metric.tolerance)
