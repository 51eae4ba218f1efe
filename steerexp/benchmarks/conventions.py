"""What a benchmark declares so that the answer files of other programs can be scored."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from steerexp.data.tables import Row


@dataclass(frozen=True)
class Conventions:
    """How answers to a benchmark are saved, beyond what holds for every benchmark.

    Declare a column only if it means the same in the benchmark's question files, or is not in them.
    """

    id_columns: tuple[str, ...] = ()
    response_columns: tuple[str, ...] = ()
    question_columns: tuple[str, ...] = ()
    media_columns: tuple[str, ...] = ()  # they name an image or a clip, perhaps without its suffix
    numberings: tuple[Callable[[str], str], ...] = ()  # from a sample's id to another program's
    parts: Collection[str] = ()  # subsets that reuse ids, and are often saved in a file each
    part_columns: tuple[str, ...] = ()  # of a file `<part>.txt`, which has tabs and no header
    own_rows: Callable[[list[Row]], list[Row]] = list  # of a file that holds or nests other rows
    advice: str = "use the benchmark settings and seed of the run that wrote it"


def id_within_part(id_: str) -> str:
    """The numbering of a question file: 7 for `random/7`."""
    return id_.partition("/")[2]
