"""Responses, stored by what produced them. Resume, wider grids and rescoring all rest on this."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from steerexp.core.digests import digest
from steerexp.core.journal import Entry, Journal
from steerexp.engine.jobs import Decoding, Request, RequestOutput
from steerexp.experiment.plan_keys import stored_key
from steerexp.media import Media
from steerexp.steering.plans import Plan

FORMAT_VERSION = 1


class _StoredResponse(Entry):
    text: str
    tokens: tuple[int, ...]
    cut_off: bool
    margin: float | None


class ResponseStore:
    """The responses of one model, as `Model.digest` identifies it.

    `get_revisions` returns the key suffixes of a plan on that model.
    """

    def __init__(
        self,
        cache_dir: Path,
        model_digest: str,
        get_revisions: Callable[[Plan], list[str]] = lambda plan: [],
    ) -> None:
        self.folder = cache_dir / "responses" / f"v{FORMAT_VERSION}" / model_digest
        self._journal = Journal(self.folder, _StoredResponse)
        self._media_digests = cache(_media_digests)
        self._setting_digest = cache(_setting_digest)
        self._get_revisions = cache(get_revisions)
        self.key = cache(self._key)

    def _key(self, request: Request) -> str:
        setting = self._setting_digest(request.plan, request.decoding, request.seed)
        revisions = self._get_revisions(request.plan)
        how = *request.forced_tokens, *["in all windows"] * request.in_windows
        return digest(setting, self._media_digests(request.media), request.prompt, *how, *revisions)

    def find(self, keys: Iterable[str]) -> dict[str, RequestOutput]:
        found: dict[str, RequestOutput] = {}
        for stored in self._journal.read(keys):
            response = RequestOutput(stored.text, stored.tokens, stored.cut_off, stored.margin)
            found.setdefault(stored.key, response)
        return found

    def keep(
        self, answered: Iterable[tuple[Request, RequestOutput]]
    ) -> Iterator[tuple[str, RequestOutput]]:
        """Pass each response on, with its key, once it is written."""
        with self._journal.appending() as append:
            for request, response in answered:
                key = self.key(request)
                append(_StoredResponse.model_validate({"key": key, **vars(response)}, strict=False))
                yield key, response


def _media_digests(media: Media) -> list[str]:
    return [medium.key for medium in media]


def _setting_digest(plan: Plan, decoding: Decoding, seed: int) -> str:
    is_random = decoding.temperature or any(view.kind == "noised" for view in plan.views)
    return digest(stored_key(plan), decoding.model_dump(), seed if is_random else None)
