"""A response as plain words, without its reasoning and its markup."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

import regex

TRUTHS = dict.fromkeys(["yes", "y", "true"], "yes") | dict.fromkeys(["no", "n", "false"], "no")
ARTICLES = ("a", "an", "the")
NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS.split())}
LEMMAS = DIGITS | {"people": "person", "anger": "angry"}  # the dictionary keeps these apart

# A chat template may have opened the tag, and the token limit may have kept it from closing.
THOUGHT = "(?:think(?:ing)?|thought|reason(?:ing)?)"
OPENS = rf"(?:[<\[◁]{THOUGHT}[>\]▷]|<\|begin_of_thought\|>|<\|channel\|>analysis)"
CLOSES = rf"(?:[<\[◁]/{THOUGHT}[>\]▷]|<\|end_of_thought\|>|<\|channel\|>final)"
REASONING = re.compile(
    rf"{OPENS}.*?(?:{CLOSES}|\Z)|\A(?:(?!{OPENS}).)*?{CLOSES}", re.DOTALL | re.IGNORECASE
)
TAGGED_ANSWER = re.compile(r"<answer>(.*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)

SUPERSCRIPT = re.compile("[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
TYPOGRAPHY = str.maketrans("\u2018\u2019“”−\u2044♯。、_", "''\"\"-/#., ")
LATEX_STYLE = re.compile(r"\\(?:text|math)(?:bf|rm|it)?\{([^{}]*)\}")
BOXED = re.compile(r"\$*\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}\$*")
LATEX_MATH = re.compile(r"\$+([^$\s](?:[^$\n]*[^$\s])?)\$+(?!\d)")
MARKUP = re.compile(
    r"\*\*+|(?<!\w)\*|\*(?!\w)|`|^[#>]+ |\\[()\[\]]"
    r"|<\|\w+(?: \w+)*\|>|</?(?:s|b|eos|end of turn)>",
    re.MULTILINE,
)

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(
    rf"""(?:(?<![\p{{Latin}}\d.])-?\.?)?\d+(?:[.,:/]\d+)*   # -1.5, 10:30
    | [{UNSPACED}]\p{{M}}*                                  # a character of a script without spaces
    | \p{{Latin}}[\p{{Latin}}\p{{M}}]*(?:[#♭]|\++(?!\w)|-(?![\w\s-]))?   # C#, C++, A-
    | [[\p{{L}}\p{{M}}]--[\p{{Latin}}{UNSPACED}]]+
    | [[\p{{Sm}}\p{{Sc}}%°^]--[|~]]                         # signs""",
    regex.VERBOSE | regex.VERSION1,
)


def without_reasoning(response: str) -> str:
    """What the model tells the user. It is empty if the model was cut off while thinking."""
    said = REASONING.sub(" ", response)
    return [said, *TAGGED_ANSWER.findall(said)][-1].strip()


@lru_cache(maxsize=4096)
def blank_reasoning(response: str) -> str:
    """`without_reasoning`, with spaces for what it drops, so that spans still fit the response."""
    said = REASONING.sub(lambda thought: " " * len(thought[0]), response)
    if tagged := [*TAGGED_ANSWER.finditer(said)]:
        return " " * tagged[-1].start(1) + tagged[-1][1]
    return said


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """The text in ordinary characters, without Markdown or LaTeX's styles."""
    text = unicodedata.normalize("NFKC", SUPERSCRIPT.sub(r"^\g<0>", text)).translate(TYPOGRAPHY)
    text = BOXED.sub(r"\nanswer: \1\n", LATEX_STYLE.sub(r"\1", text))
    return MARKUP.sub("", LATEX_MATH.sub(r"\1", text)).replace("\r", "").strip()


def words(text: str) -> list[str]:
    """Marks and signs tell words apart; case and other punctuation do not."""
    return WORD.findall(plain(text).casefold())


@lru_cache(maxsize=65536)
def stem(word: str) -> str:
    """What the forms of an English word share: geese and goose, sadness and sad, two and 2."""
    import simplemma

    lemma = LEMMAS.get(word) or simplemma.lemmatize(word, lang="en").casefold()
    return re.sub(r"(?<=...)(?:ness|ful)$", "", re.sub(r"i(?:ness|ful)$", "y", lemma))


def lettered(options: Sequence[str]) -> dict[str, str]:
    return dict(zip(ascii_uppercase, options, strict=False))


def as_truth(text: str) -> str | None:
    """The text as "yes" or "no", if it is a spelling of either and nothing more."""
    return TRUTHS.get(plain(text).casefold().strip(" .!\"'"))
