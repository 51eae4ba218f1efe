"""Hydra's override grammar: the parser, and what to type when it misreads a value."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import GrammarParseError, InterpolationResolutionError

from steerexp.core.errors import SteerexpError

_KEY = r"[~+]*[A-Za-z_][A-Za-z0-9_./@-]*"
_INTERPOLATION = re.compile(r"(\\*)\$\{(?=(\w*)([\w.]*:)?)")  # backslashes, first key, resolver


def parse(overrides: Sequence[str], loader: ConfigLoader | None = None) -> list[Override]:
    return OverridesParser.create(loader).parse_overrides(list(overrides))


def escape_interpolations(value: Any) -> Any:
    """Escape `${` in every string of a nested value, so that OmegaConf reads it literally."""
    match value:
        case str():
            return _INTERPOLATION.sub(_escaped, value)
        case dict():
            return {key: escape_interpolations(item) for key, item in value.items()}
        case list():
            return [escape_interpolations(item) for item in value]
    return value


def refuse_split_sentences(arguments: Sequence[str]) -> None:
    """In a sweep, Hydra would make two points of `prompt=Describe it, briefly` without a word."""
    for argument in arguments:
        has_words = any(" " in part.strip() for part in argument.split(","))
        if ", " in argument and has_words and _is_bare_list(argument):
            raise SteerexpError(_about_comma(argument))


def advice(error: Exception, arguments: Sequence[str]) -> str | None:
    """Names the argument that caused an error of Hydra or OmegaConf, if quoting would mend it."""
    message = str(error)
    for index, argument in enumerate(arguments):
        if isinstance(error, OverrideParseException):
            if error.override in (argument, f"++{argument}"):
                return _about_syntax(arguments, index, message)
        elif message.startswith("Ambiguous value") and f"{argument}'\n" in message:
            return _about_comma(argument)
        elif "${" in argument and _is_about(argument, error):
            return _about_interpolation(argument, error.__cause__ or error)
    return None


def _about_syntax(arguments: Sequence[str], index: int, message: str) -> str:
    typed = arguments[index]
    if not _has_key(typed):
        if not (index and _has_key(arguments[index - 1])):
            return f"{typed} is no override: write key=value (--help lists the keys)"
        # The shell has split a value at its spaces.
        words = takewhile(lambda word: not (_has_key(word) or word[:1] == "-"), arguments[index:])
        whole = " ".join([arguments[index - 1], *words])
        return f"{typed} is no override. If it belongs to the one before, write {_as_text(whole)}"
    key, _, value = typed.partition("=")
    if items := re.fullmatch(r"\[([^][]*)\]", value):
        return f"cannot parse {typed}. Write {shlex.quote(f'{key}=[{_each_quoted(items[1])}]')}"
    is_call = message.startswith("Error parsing override")  # as in range(a)
    reason = f" ({message.splitlines()[1]})" if is_call else ""
    sweep = f"To sweep its parts, write -m {_as_sweep(typed)}. " if "," in value else ""
    return f"cannot parse {typed}{reason}. {sweep}To pass it as text, write {_as_text(typed)}"


def _about_comma(argument: str) -> str:
    key, _, value = argument.partition("=")
    sweep = _as_sweep(argument) if " " in value or "${" in value else shlex.quote(argument)
    items = _each_quoted(value) if "${" in value else value
    return (
        f"the comma in {argument} makes a sweep. If you mean one, write -m {sweep}. "
        f"For a list, write {shlex.quote(f'{key}=[{items}]')}. "
        f"To pass it as text, write {_as_text(argument)}"
    )


def _about_interpolation(argument: str, error: BaseException) -> str:
    key, _, value = argument.partition("=")
    unquoted = parse([argument])[0].value()
    text = escape_interpolations(unquoted if isinstance(unquoted, str) else value)
    return (
        f"${{ in {argument} refers to another key ({str(error).splitlines()[0]}). "
        f"To pass it as text, write {shlex.quote(f'{key}={_quoted(text)}')}"
    )


def _has_key(argument: str) -> bool:
    return bool(re.match(f"{_KEY}=", argument))


def _is_about(argument: str, error: Exception) -> bool:
    """Whether OmegaConf could not read or resolve the value of `argument`."""
    cause = error.__cause__ or error
    key = argument.partition("=")[0].lstrip("+")
    is_its = getattr(cause, "full_key", None) == key or argument in str(error)
    return is_its and isinstance(cause, GrammarParseError | InterpolationResolutionError)


def _is_bare_list(argument: str) -> bool:
    """Whether it is a sweep of values that have no quotes or brackets around them."""
    try:
        return not re.search(r"""['"[{(]""", argument) and parse([argument])[0].is_sweep_override()
    except HydraException:
        return False


def _as_text(argument: str) -> str:
    """Quoted twice: for Hydra, and for the shell."""
    key, _, value = argument.partition("=")
    return shlex.quote(f"{key}={_quoted(_INTERPOLATION.sub(_escaped_unless_meant, value))}")


def _as_sweep(argument: str) -> str:
    key, _, value = argument.partition("=")
    return shlex.quote(f"{key}={_each_quoted(value)}")


def _each_quoted(values: str) -> str:
    values = _INTERPOLATION.sub(_escaped_unless_meant, values)
    return ",".join(_quoted(value.strip().strip("'\"")) for value in values.split(","))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def _escaped(opening: re.Match[str]) -> str:
    return 2 * opening[1] + r"\${"


def _escaped_unless_meant(opening: re.Match[str]) -> str:
    """`${seed}` and `${oc.env:HOME}` stay interpolations, and `${price}` becomes text."""
    from steerexp.experiment.config import Config

    return opening[0] if opening[3] or opening[2] in Config.model_fields else _escaped(opening)
