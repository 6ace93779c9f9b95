"""Pictures that come with a task, and a prompt without those of earlier turns."""

import os
from collections.abc import Iterable
from dataclasses import replace

from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.core.messages import MAX_IMAGE_BYTES, Image, Message, Text
from endstop.core.transcript import Transcript

ImageSource = Image | str | os.PathLike[str] | bytes


def as_images(sources: Iterable[ImageSource]) -> tuple[Image, ...]:
    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        raise UsageError("`images` is a list, as in images=['receipt.png'].")
    return tuple(map(as_image, sources))


def as_image(source: ImageSource) -> Image:
    """An `Image` from a URL, a file or bytes.

    A URL is passed on for the provider to fetch. A file or bytes are journalled, so that the run can be replayed.
    """
    source = source.url if isinstance(source, Image) else source
    if not isinstance(source, str | bytes | os.PathLike):
        raise UsageError(f"An image is a file, bytes or a URL, not a {type(source).__name__}.")
    if isinstance(source, str) and source.startswith(("https://", "http://", "data:image/")):
        return Image(source)
    name = "the bytes" if isinstance(source, bytes) else os.fspath(source)
    try:
        if isinstance(source, bytes):
            return Image.of(source)
        with open_to_read(source) as file:
            return Image.of(file.read(MAX_IMAGE_BYTES + 1))
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Give a file, bytes or a URL.") from None
    except UsageError as error:
        raise UsageError(f"Cannot use {name}. {error}") from None


def without_old_images(messages: Transcript) -> Transcript:
    """`messages` with a note in place of each picture before the latest request."""
    return Transcript(_without_images(each) if at < messages.request else each for at, each in enumerate(messages))


def _without_images(message: Message) -> Message:
    parts = tuple(
        Text("[A picture is left out here.]", source=part.source, trusted=part.trusted)
        if isinstance(part, Image)
        else part
        for part in message.parts
    )
    return message if parts == message.parts else replace(message, parts=parts)
