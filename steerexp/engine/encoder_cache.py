"""Reads, preprocesses and encodes each distinct view of the media once."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from cachetools import LRUCache
from more_itertools import chunked
from PIL import Image
from torch import Tensor

from steerexp.core.errors import SteerexpError, listing
from steerexp.core.groups import grouped
from steerexp.engine.jobs import Request
from steerexp.media import Media
from steerexp.models.attention import media_token_ids
from steerexp.models.base import Decoded, Encoded, Features, Model
from steerexp.steering.noise import diffuse
from steerexp.steering.plans import Transform, View

_CACHE_BYTES = 2**28  # of the encoder outputs of real media
_MIN_CACHED_MEDIA = 4  # however large they are
_NUM_PREFETCHED_MEDIA = 16


class MediaInput:
    """One view of a request's media: the prefix of a sequence, and its encoder output.

    Args:
        model: The model that encodes it.
        features: The processor's output.
        noise: The diffusion step and the seed of noise that is added to the pixels.
        encode: Replaces `model.encode`.
    """

    def __init__(
        self,
        model: Model,
        features: Features,
        noise: tuple[int, int] | None = None,
        encode: Callable[[Features], Encoded] | None = None,
    ) -> None:
        self.model, self.features = model, features
        self.key = features.digest, noise
        self.prefix_length = len(features.ids)  # tokens up to and including the last media token
        self._noise, self._encode = noise, encode
        self._encoded: Encoded | None = None

    @property
    def encoded(self) -> Encoded:
        """The encoder output, computed on first use."""
        if self._encoded is None:
            encode_media([self], batch_size=1)
        assert self._encoded is not None
        return self._encoded

    def tokenize_prompt(self, prompt: str, real: "MediaInput") -> np.ndarray:
        """Return all prompt tokens. If they depend on the media, `real` sets them for any view."""
        if self.model.prompt_follows_media:
            assert real.encoded.prompt_ids is not None
            return real.encoded.prompt_ids
        features = self.features
        suffix = self.model.prompt_ids(prompt, features.closing, features.num_media)
        return np.concatenate([features.ids, suffix])

    def pop_cross_attention(self) -> Tensor:
        """Return `Encoded.cross_attention`, and drop it if it can be recomputed from the frames."""
        encoded = self.encoded
        if encoded.cross_attention is None:
            assert encoded.frames is not None
            encoded = self.model.attend_to(encoded.frames)
        keys_and_values = encoded.cross_attention
        assert keys_and_values is not None
        if encoded.frames is not None:
            encoded.cross_attention = None
        return keys_and_values

    def get_last_visible(self, positions: np.ndarray) -> np.ndarray:
        """Return the last position that each of `positions` attends to.

        That is the position itself, or the end of its image if the model's images are
        bidirectional.
        """
        if not self.model.media_attend_ahead:
            return positions
        is_media = np.append(np.isin(self.features.ids, media_token_ids(self.model.config)), False)
        text_positions = np.flatnonzero(~is_media)
        image_ends = text_positions.take(text_positions.searchsorted(positions), mode="clip") - 1
        return np.where(is_media.take(positions, mode="clip"), image_ends, positions)

    def _get_encoder_input(self) -> Features:
        if self._noise is None:
            return self.features
        pixels = diffuse(self.features.tensors["pixel_values"], *self._noise)
        return replace(self.features, tensors=self.features.tensors | {"pixel_values": pixels})


@torch.inference_mode()
def encode_media(inputs: Iterable[MediaInput], batch_size: int) -> None:
    """Encode the `inputs` that are not yet, in batches of equal shapes, and free their tensors."""

    def get_batch_key(media: MediaInput) -> Hashable:
        return media._encode, *(tensor.shape for tensor in media.features.tensors.values())

    pending = (media for media in dict.fromkeys(inputs) if media._encoded is None)
    for same_shape in grouped(pending, get_batch_key).values():
        for batch in chunked(same_shape, batch_size):
            model, encode = batch[0].model, batch[0]._encode
            features = [media._get_encoder_input() for media in batch]
            if encode or len(batch) == 1 or not (model.encodes_batches and features[0].tensors):
                outputs = list(map(encode or model.encode, features))
            else:
                outputs = model.encode_batch(features)
            for media, encoded in zip(batch, outputs, strict=True):
                media._encoded, media.features = encoded, media.features.without_tensors()


MediaViews = dict[View, MediaInput]


class EncoderCache:
    """Creates the media inputs of requests, and keeps the most recent blank and real ones.

    Real media recur in a loop over `ask`, and from one calibration to the next.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._blank_inputs = LRUCache[Hashable, MediaInput](32)
        self._real_inputs = LRUCache[str, MediaInput](_CACHE_BYTES, getsizeof=_estimate_bytes)

    def prepare_views(self, requests: list[Request]) -> dict[Request, MediaViews]:
        """Return the views that each request's plan needs. All `requests` have the same media."""
        model, media = self.model, requests[0].media
        decoded = [model.read(medium) for medium in media]
        features = self._preprocess(decoded, media)
        created: dict[Hashable, MediaInput] = {}

        def create_input(view: View, noise: tuple[int, int] | None) -> MediaInput:
            if callable(view.kind):
                transformed = [_apply_transform(view.kind, medium) for medium in decoded]
                return MediaInput(model, self._preprocess(transformed, media))
            if view.kind == "blank":
                return self._get_blank_input(decoded)
            if view.kind == "absent":
                return MediaInput(model, model.absent(len(media)))
            if noise and "pixel_values" not in features.tensors:
                raise SteerexpError(f"the noised view is for pixels, but {listing(media)} has none")
            new = MediaInput(model, features, noise)
            return new if noise else self._real_inputs.setdefault(features.digest, new)

        def get_input(view: View, request: Request) -> MediaInput:
            noise = (view.noise_step, request.question_seed) if view.kind == "noised" else None
            if (view, noise) not in created:
                created[view, noise] = create_input(view, noise)
            return created[view, noise]

        return {r: {view: get_input(view, r) for view in r.plan.views} for r in requests}

    def _preprocess(self, decoded: list[Decoded], media: Media) -> Features:
        try:
            features = self.model.preprocess(decoded)
        except (SteerexpError, ValueError, RuntimeError) as error:
            raise SteerexpError(f"cannot preprocess {listing(media)}: {error}") from error
        if self.model.device_type == "cuda":  # so that the copy overlaps earlier kernels
            features.tensors = {name: t.pin_memory() for name, t in features.tensors.items()}
        return features

    def _get_blank_input(self, decoded: list[Decoded]) -> MediaInput:
        """Return silence of equal length, or a black image of equal size."""
        sizes = tuple(medium.size for medium in decoded)
        if sizes not in self._blank_inputs:
            new = MediaInput(self.model, self.model.preprocess(list(map(_create_blank, decoded))))
            # The processor often maps blanks of different sizes to the same features.
            equal = (old for old in list(self._blank_inputs.values()) if old.key == new.key)
            self._blank_inputs[sizes] = next(equal, new)
        return self._blank_inputs[sizes]


class Prefetcher:
    """Reads and preprocesses upcoming media on a second thread.

    The first failure is kept in `error`, so that the media already read are still served.
    """

    def __init__(self, encoder_cache: EncoderCache, requests: Collection[Request]) -> None:
        self.num_requests = len(requests)
        self.error: BaseException | None = None
        self._prepare_views, self._executor = encoder_cache.prepare_views, ThreadPoolExecutor(1)
        self._pending = deque(grouped(requests, lambda request: request.media).values())
        self._futures: deque[Future[dict[Request, MediaViews]]] = deque()

    def take_next(self, count: int) -> list[dict[Request, MediaViews]]:
        """Return the requests and views of up to `count` media inputs."""
        results: list[dict[Request, MediaViews]] = []
        while len(results) < count:
            while self._pending and not self.error and len(self._futures) < _NUM_PREFETCHED_MEDIA:
                requests = self._pending.popleft()
                self._futures.append(self._executor.submit(self._prepare_views, requests))
            if not self._futures:
                break
            if error := (future := self._futures.popleft()).exception():
                self.error = self.error or error
            else:
                results.append(future.result())
        return results

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _estimate_bytes(media: MediaInput) -> int:
    """Return the cache size of an encoder output. On a GPU, only `_MIN_CACHED_MEDIA` are kept."""
    model, max_bytes = media.model, _CACHE_BYTES // _MIN_CACHED_MEDIA
    num_rows = media.prefix_length + model.encoder_frames * (1 + 2 * model.depth)
    num_bytes = num_rows * model.width * model.dtype.itemsize
    return min(num_bytes, max_bytes) if model.device_type == "cpu" else max_bytes


def _create_blank(medium: Decoded) -> Decoded:
    return (
        np.zeros_like(medium) if isinstance(medium, np.ndarray) else Image.new("RGB", medium.size)
    )


def _apply_transform(transform: Transform, medium: Decoded) -> Decoded:
    result = transform(medium.copy())  # other views still need the original
    if isinstance(medium, Image.Image) and isinstance(result, Image.Image):
        return result.convert("RGB")
    if isinstance(medium, np.ndarray) and isinstance(result, np.ndarray) and result.ndim == 1:
        return result.astype(np.float32)
    expected = "a PIL image" if isinstance(medium, Image.Image) else "a NumPy array of samples"
    raise SteerexpError(f"a view must return {expected}, not {type(result).__name__}")
