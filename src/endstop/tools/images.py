"""Takes the pictures out of what a tool returns, so that a model sees them as pictures and the rest stays JSON."""

from typing import Any

from endstop.core.errors import CodecError
from endstop.core.messages import MAX_IMAGE_BYTES, Image

MAX_IMAGES = 20


def take_images(value: object, tool: str) -> tuple[object, tuple[Image, ...]]:
    """`value` with "[image 1]" and so on in place of each `Image` in its lists and dicts, and those images."""
    if type(value) is str:
        return value, ()
    images: list[Image] = []

    def taken(item: Any) -> object:
        if isinstance(item, Image):
            images.append(Image(item.url, source=tool, trusted=False))
            return f"[image {len(images)}]"
        if type(item) is dict:
            return {key: taken(each) for key, each in item.items()}
        return [taken(each) for each in item] if type(item) in (list, tuple) else item

    try:
        rest = taken(value)
    except RecursionError:  # storing it gives the reason
        return value, ()
    if not all(image.url.startswith(("https://", "http://", "data:image/")) for image in images):
        raise CodecError("an Image holds an https: or data:image/ URL; for bytes, use Image.of(data)")
    if len(images) > MAX_IMAGES or sum(len(image.url) for image in images) > MAX_IMAGE_BYTES * 3 // 2:
        raise CodecError(f"a result holds at most {MAX_IMAGES} images, of {MAX_IMAGE_BYTES} bytes in all")
    return rest, tuple(images)
