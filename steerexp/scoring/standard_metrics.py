"""The metrics that benchmarks share, which are also what those names mean where undeclared."""

from collections.abc import Iterable
from dataclasses import replace

from steerexp.scoring.metrics import ROUNDING, Declarations, Fault, Headline, Metric, Values

# A share of bad output is a fault once it is this far above the baseline's, or above the ceiling.
EXCESS, CEILING = 0.2, 0.5
RECALL_FLOOR, ALWAYS = 0.05, 0.975  # a recall and a yes rate that are faults by themselves
RUNAWAY_INSERTIONS = 0.1  # extra words in transcripts, for each word spoken


def bad_share(name: str, fault: str) -> Metric:
    """The share of the output that has this fault."""

    def is_excessive(values: Values, baseline: Values) -> bool:
        return values[name] > min(baseline.get(name, 1) + EXCESS, CEILING)

    return Metric(name, better="lower", shown="unless_zero", fault=Fault(fault, is_excessive))


def _recalls_nothing(values: Values, baseline: Values) -> bool:
    # Recall also reads 0 where no answer should be yes. These shares sum to 1 - misses + hits.
    shares = sum(values.get(name, 0) for name in ("accuracy", "yes_rate", "unparsed_rate"))
    return values["recall"] < RECALL_FLOOR and shares < 1 - ROUNDING


def _always_says_yes(values: Values, baseline: Values) -> bool:
    return values["yes_rate"] > ALWAYS and values.get("precision", 1) < 1 - EXCESS


def _loops_in_transcripts(values: Values, baseline: Values) -> bool:
    """A few clips that loop to the token limit swamp WER, yet barely move the mean repetition."""
    return (
        "insertion_rate" in baseline
        and values["insertion_rate"] > baseline["insertion_rate"] + RUNAWAY_INSERTIONS
        and values["repetition"] > baseline["repetition"]
    )


ACCURACY = Metric("accuracy", better="higher")
UNPARSED_RATE = bad_share("unparsed_rate", "unparsed")

F1 = Metric("f1", "F1", "higher")
AUROC = Metric("auroc", "AUROC", "higher", shown="always")
PRECISION = Metric(
    "precision", better="higher", shown="always", complement="yes answers that are wrong"
)
RECALL = Metric(
    "recall",
    better="higher",
    shown="always",
    guard="coverage",
    fault=Fault("recall collapsed", _recalls_nothing),
)
YES_RATE = Metric("yes_rate", shown="always", fault=Fault("always yes", _always_says_yes))
FALSE_YES_RATE = Metric("false_yes_rate", "false-yes rate", "lower", shown="always")

CHAIR_I = Metric("chair_i", "CHAIRi", "lower")
CHAIR_S = Metric("chair_s", "CHAIRs", "lower")

WER = Metric("wer", "WER", "lower")
INSERTION_RATE = Metric("insertion_rate", fault=Fault("repetitive", _loops_in_transcripts))

JUDGE_FAILURES = Metric("judge_failures", unit="count")
JUDGE_FAILURE_RATE = Metric("judge_failure_rate", shown="unless_zero")

STANDARD = (
    *(ACCURACY, F1, AUROC, PRECISION, RECALL, YES_RATE, FALSE_YES_RATE),
    *(CHAIR_I, CHAIR_S, WER, INSERTION_RATE),
    Metric("length", unit="words", shown="always"),
    UNPARSED_RATE,
    bad_share("repetition", "repetitive"),
    bad_share("empty_rate", "empty"),
    Metric("cut_off_rate", shown="unless_zero"),
    *(JUDGE_FAILURES, JUDGE_FAILURE_RATE),
    Metric("cut_clips", unit="count"),
    *(
        Metric(name, unit="points")
        for name in ("score", "perception", "cognition", "rating", "reference_rating")
    ),
)


def completed(declared: Iterable[Metric], headline: Headline) -> Declarations:
    """With the standard metrics for what is not declared, and with this headline first."""
    known = Declarations([*STANDARD, *declared])
    first = [replace(known[name], is_headline=True, better=headline[name]) for name in headline]
    rest = [replace(metric, is_headline=False) for metric in known if metric.name not in headline]
    return Declarations([*first, *rest])
