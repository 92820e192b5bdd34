"""Pillow's images. Their own reduction keeps one frame, and drops a palette's alpha and a file's fields."""

import io
import pickle
from typing import Any

from cachemgr_client.codec.exact.ownership import has_hook, is_librarys
from cachemgr_client.codec.exact.rebuilding import set_attributes, set_state

_HANDLES = frozenset({"im", "_im", "fp", "_fp", "_exclusive_fp", "map", "png", "pyaccess", "_exif"})
_IN_STATE = frozenset({"_mode", "_size", "info", "palette", "readonly", "_readonly"})


def is_pillows(kind: type) -> bool:
    """No subclass has a reduction of its own."""
    return all(base.__module__.startswith("PIL.") for base in kind.__mro__[:-1] if has_hook(base))


def reduce_image(image: Any) -> Any:
    kind: type = type(image)
    source = _animation(image)
    build, arguments, state = image.__reduce_ex__(5)[:3]
    alpha = image.getpalette("RGBA") if image.palette and image.palette.mode == "RGBA" else None
    own = {name: held for name, held in vars(image).items() if name not in _HANDLES | _IN_STATE}
    attributes = {name: held for name, held in own.items() if not is_librarys(kind, name)}
    if exif := vars(image).get("_exif"):  # `getexif()` gives an object that may have been edited since
        attributes["_exif"] = exif.tobytes()
    if source is not None:
        attributes["filename"] = image.filename
        return reopened, (kind, source, image.tell()), (state, alpha, attributes), None, None, set_frame
    attributes |= {name: held for name, held in own.items() if _can_be_pickled(held)}
    if hasattr(image, "fp"):
        attributes |= {"fp": None, "_exclusive_fp": False, "map": None}
    if not attributes and alpha is None:
        return NotImplemented
    return build, arguments, (state, alpha, attributes), None, None, set_image


def _animation(image: Any) -> bytes | None:
    """The file of an image with several frames, unless it was closed and they are out of reach anyway."""
    try:
        if getattr(image, "n_frames", 1) == 1:
            return None
        if "_decoder" in vars(image) and (vars(image).get("_im") or vars(image).get("im")):
            raise TypeError("its frames are inside a decoder that has let go of their file")
        file = vars(image).get("_fp") or image.fp
        position = file.tell()
    except (ValueError, AttributeError):
        return None
    file.seek(0)
    source: bytes = file.read()
    file.seek(position)
    return source


def _can_be_pickled(held: Any) -> bool:
    try:
        pickle.dumps(held)
    except Exception:  # a decoder's handle, which nothing needs once the pixels are loaded
        return False
    return True


def reopened(kind: Any, source: bytes, frame: int) -> Any:
    image = kind(io.BytesIO(source))
    image.seek(frame)
    image.load()
    return image


def set_frame(image: Any, parts: tuple[Any, ...]) -> None:
    """The current frame may have been drawn on or resized since it was read."""
    state, alpha, attributes = parts
    if list(state[1:5]) != image.__getstate__()[1:5]:
        image.__setstate__(state)
    image.info = state[0]
    _finish(image, alpha, attributes)


def set_image(image: Any, parts: tuple[Any, ...]) -> None:
    state, alpha, attributes = parts
    set_state(image, (state, {}, {}))
    _finish(image, alpha, attributes)


def _finish(image: Any, alpha: list[int] | None, attributes: dict[str, Any]) -> None:
    if alpha is not None:
        image.putpalette(alpha, "RGBA")
    if "_exif" in attributes:
        from PIL.Image import Exif

        exif = Exif()
        exif.load(attributes["_exif"])
        exif._loaded = True  # or `getexif()` would read the file's again
        attributes["_exif"] = exif
    set_attributes(image, attributes)
