"""Images in a tool's result, which go to the model as they are and not as text."""

from typing import Any

from workmem_dist.threads.forms import Form, Json

# Providers scale an image down, so its cost does not follow its bytes. This is Claude's at 1.2 megapixels.
IMAGE_TOKENS = 1600


def split(result: Any, form: Form) -> tuple[Any, list[Json]]:
    """A result that is an image, or a list with some, as the rest and the images."""
    items = result if isinstance(result, list | tuple) else [result]
    if not (images := [item for item in items if _is_image(item, form)]):
        return result, []
    rest = ["[an image]" if _is_image(item, form) else item for item in items]
    return "\n".join(rest) if all(isinstance(item, str) for item in rest) else rest, images


def without_images(value: Any, form: Form, found: list[Json]) -> Any:
    if _is_image(value, form):
        found.append(value)
        return None
    if isinstance(value, dict):
        return {key: without_images(item, form, found) for key, item in value.items()}
    return [without_images(item, form, found) for item in value] if isinstance(value, list) else value


def _is_image(item: Any, form: Form) -> bool:
    return isinstance(item, dict) and form.is_image(item)
