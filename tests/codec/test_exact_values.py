"""Generated values go through both codecs and both keys. The judge, `describe`, shares no code with them."""

import dataclasses
import datetime as dt
import io
import json
import random
import subprocess
import traceback
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from PIL import Image, ImageSequence

from cachemgr_client.codec import Codec, Unsendable
from cachemgr_client.codec.rows import RowCodec
from cachemgr_client.fingerprint import digest_value


def subclass(base, **members):
    name = f"{base.__name__}_{'_'.join(member.strip('_') for member in members)}"
    globals()[name] = type(name, (base,), {"__module__": __name__, **members})
    return globals()[name]


def doubling(base):
    """Its constructor, if it ran again on loading, would double the contents again."""
    if base in (list, deque, bytearray):
        return subclass(
            base,
            __init__=lambda self, held: base.__init__(self, held * 2),
            extend=lambda self, held: base.extend(self, list(held) * 2),
        )
    return subclass(base, __new__=lambda kind, held: base.__new__(kind, held * 2))


def wrapping(base):
    return subclass(base, __setitem__=lambda self, key, held: base.__setitem__(self, key, [held]))


def filled(mapping, held):
    mapping["k"] = held
    return mapping


def tagged(value, tag, name="source"):
    setattr(value, name, tag)
    return value


class Bunch(dict):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.__dict__ = self


class Dotted(dict):
    __getattr__ = dict.__getitem__


class Named(Counter):
    def __init__(self, name):
        super().__init__("aab")
        self.name = name


class Tree(defaultdict):
    def __init__(self):
        super().__init__(Tree)


class Money(Decimal):
    __slots__ = ("source",)


class Day(dt.date):
    def __new__(cls, label):
        return tagged(super().__new__(cls, 2020, 1, 2), label)


class Scaled(namedtuple("Scaled", "x y")):
    def __new__(cls, x):
        return super().__new__(cls, [x], 1)


class Measured(np.ndarray):
    def __array_finalize__(self, source):
        self._scale = getattr(source, "_scale", None)


class Table(pd.DataFrame):
    pass


class RowError(ValueError):
    __slots__ = ("row",)

    def __init__(self, row):
        super().__init__("bad row")
        self.row = row


class Model(pydantic.BaseModel):
    held: object


@dataclasses.dataclass
class Row:
    held: object


class Missing:
    pass


MISSING = Missing()


def caused(held, link):
    return tagged(ValueError("outer"), KeyError(held), link)


def noted(error, note):
    error.add_note(str(note))
    return error


def saved(frames, format, **options):
    file = io.BytesIO()
    frames[0].save(
        file, format, **({"save_all": True, "append_images": frames[1:]} if frames[1:] else options)
    )
    return Image.open(file)


def animation(n, format):
    return saved([Image.new("RGB", (3, 2), (shade, 0, 0)) for shade in (255, 60 * n, 200)], format)


def with_alpha(n):
    image = Image.new("P", (2, 2))
    image.putpalette([1, 2, 3, n], "RGBA")
    return image


NUMBERS = (int, float, complex, Decimal, Fraction)
SEQUENCES = (list, tuple, deque)
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
PLAIN = {base: subclass(base) for base in (*NUMBERS, *SEQUENCES, *MAPPINGS, str, bytes, set, frozenset)}
PLAIN |= {base: subclass(base) for base in (dt.timedelta, PurePosixPath, bytearray, random.Random)}
DOUBLING = {base: doubling(base) for base in (*NUMBERS, *SEQUENCES, str, bytes, bytearray)}
WRAPPING = {base: wrapping(base) for base in MAPPINGS}

FROM_A_NUMBER = [
    *(int, float, bool, str, bytes, bytearray, Decimal, np.float32, np.int64, with_alpha),
    *(PLAIN[base] for base in (*NUMBERS, str, bytes, dt.timedelta)),
    *(DOUBLING[base] for base in (*NUMBERS, str, bytes, bytearray)[:5]),
    lambda n: DOUBLING[str](str(n)),
    lambda n: DOUBLING[bytes](bytes([n])),
    lambda n: DOUBLING[bytearray](bytes([n])),
    lambda n: memoryview(bytes(4 * n + 4)).cast("i"),
    lambda n: np.arange(6, dtype=["<i2", ">i2", "f4"][n]).reshape(2, 3).T,
    lambda n: np.arange(6, dtype=["<i2", ">i2", "f4"][n])[::2],
    lambda n: np.arange(3, dtype=["<i2", ">i2", "f4"][n]).view(Measured),
    lambda n: np.zeros(2, np.dtype("f8", metadata={"unit": n})),
    lambda n: np.rec.array([(n, 2.0)], dtype=[("a", "i4"), ("b", "f8")]),
    lambda n: np.ma.array([1, 2], mask=[0, 1], hard_mask=n == 1, fill_value=n // 2),
    lambda n: np.ma.array([1, 2], mask=[np.ma.nomask, [0, 0], [0, 1]][n]),
    lambda n: pd.DataFrame({"a": pd.array([1, None], ["Int64", "Float64", "string"][n])}),
    lambda n: pd.Series([1, 2], pd.date_range("2020", periods=2, freq="DhW"[n], tz="UTC")),
    lambda n: pd.Series(pd.Categorical(["a"], ["a", "b"][: n + 1], ordered=n == 2)),
    lambda n: pd.DataFrame({"a": [1]}).set_flags(allows_duplicate_labels=bool(n)),
    lambda n: animation(n, "GIF"),
    lambda n: animation(n, "PNG"),
    lambda n: animation(n, "TIFF"),
    lambda n: animation(n, "WEBP"),
    lambda n: saved([Image.new("L", (2, 2), n)], "PNG"),
    lambda n: saved([Image.new("L", (2, 2), 100 * n)], "JPEG", quality=30 * n + 10),
    lambda n: tagged(OSError(2, "gone"), str(n), "filename"),
    lambda n: AttributeError("no such thing", name=str(n)),
    lambda n: noted(ValueError("noted"), n),
    lambda n: noted(json.JSONDecodeError("bad", "{", 0), n),
    lambda n: tagged(caused(1, "__context__"), bool(n), "__suppress_context__"),
    lambda n: subprocess.CalledProcessError(n, "ls"),
]
BEARERS = [
    *(Counter, OrderedDict, Money, Dotted, Missing, ValueError, lambda: Scaled(1), lambda: Row(1)),
    *(kind for base, kind in PLAIN.items() if base is not random.Random),
    lambda: PLAIN[random.Random](1),
    lambda: np.arange(3).view(Measured),
    lambda: np.ma.array([1, 2], mask=[0, 1]),
    lambda: pd.DataFrame({"a": [1]}),
    lambda: Table({"a": [1]}),
    lambda: pd.Series([1]),
    lambda: pd.Index([1]),
    lambda: pl.DataFrame({"a": [1]}),
    lambda: Image.new("L", (1, 1)),
]
HOLDERS = [
    *(Row, Named, Day, Scaled, RowError, lambda held: Model(held=held), lambda held: Bunch(a=held)),
    *(lambda held, kind=kind: kind([held, 1]) for b in SEQUENCES for kind in (b, PLAIN[b], DOUBLING[b])),
    *(lambda held, kind=kind: filled(kind(), held) for b in MAPPINGS for kind in (b, PLAIN[b], WRAPPING[b])),
    *(lambda held, make=make: tagged(make(), held) for make in BEARERS),
    lambda held: filled(Tree(), held),
    lambda held: tagged(np.arange(3).view(Measured), held, "_scale"),
    lambda held: tagged(pd.DataFrame({"a": [1]}), held, "name"),
    lambda held: tagged(pd.Series([1]), {"unit": held}, "attrs"),
    lambda held: caused(held, "__cause__"),
    lambda held: caused(held, "__context__"),
    lambda held: ExceptionGroup("several", [caused(held, "__cause__")]),
]
ATTRIBUTES = ("source", "name", "_scale", "row", "filename", "returncode", "__notes__", "default_factory")


def describe(value):
    """All that a program could notice, as nested tuples of text."""
    if isinstance(value, type):
        return value.__name__
    attributes = []
    for name in ATTRIBUTES:
        try:
            attributes.append((name, describe(object.__getattribute__(value, name))))
        except AttributeError:
            continue
    return type(value).__name__, contents(value), tuple(attributes)


def contents(value):
    match value:
        case dict():
            return each(dict.items(value)), getattr(value, "__dict__", None) is value
        case list() | tuple() | deque():
            return each(value)
        case set() | frozenset():
            return frozenset(each(value))
        case Row() | Model():
            return describe(value.held)
        case BaseException():
            return each([*value.args, value.__cause__, value.__context__, value.__suppress_context__])
        case np.ma.MaskedArray():
            return repr(value), value.hardmask
        case np.ndarray():
            return repr(value.tolist()), repr(value.dtype), repr(value.dtype.metadata), np.isfortran(value)
        case pd.DataFrame() | pd.Series():
            return (
                repr(value),
                repr(value.dtypes),
                repr(value.index),
                repr(value.flags),
                describe(value.attrs),
            )
        case Image.Image():
            frames = ImageSequence.all_frames(value, lambda frame: frame.convert("RGBA").tobytes())
            value.seek(0)
            return value.format, tuple(frames), repr(getattr(value, "quantization", None))
        case memoryview():
            return value.format, value.tobytes()
        case random.Random():
            return value.getstate()
        case Missing():
            return value is MISSING
    return repr(value)


def each(values):
    return tuple(map(describe, values))


def recipes(seed):
    """Each maker and holder with three contents, and then nests of them at random."""
    chance = random.Random(seed)
    nests = [[make] for make in FROM_A_NUMBER] + [[int, hold] for hold in HOLDERS]
    nests += [[chance.choice(FROM_A_NUMBER), *chance.choices(HOLDERS[:-5], k=2)] for _ in range(80)]
    return [(n, nest) for nest in nests for n in range(3)]


def made(value, nest):
    for step in nest:
        value = step(value)
    return value


CLASSES = {name: kind for name, kind in globals().items() if getattr(kind, "__module__", None) == __name__}
CLASSES = {name: kind for name, kind in CLASSES.items() if isinstance(kind, type)}
ROWS = RowCodec(CLASSES, lambda kind: kind.__name__)
pytestmark = pytest.mark.filterwarnings("ignore:Pandas doesn't allow columns")


def between_stages(value):
    writer = Codec(CLASSES).writer()
    writer.add([value])
    [[loaded]] = Codec(CLASSES).batches(writer.finish().data, allow_pickle=True)
    return loaded


def as_a_row(value):
    return ROWS.decode(ROWS.encode(value)[0], allow_pickle=True)


both_ways = pytest.mark.parametrize("again", [between_stages, as_a_row])


@both_ways
def test_generated_values_come_back_unchanged(again):
    changed = [
        (before, after)
        for recipe in recipes(seed=1)
        if (after := describe(again(made(*recipe)))) != (before := describe(made(*recipe)))
    ]

    assert changed == []


@pytest.mark.parametrize(
    "key", [digest_value, lambda value: ROWS.keys([value])[0]], ids=["digest", "row key"]
)
def test_generated_values_that_differ_never_share_a_key(key):
    meanings = defaultdict(set)
    for recipe in recipes(seed=2):
        meanings[key(made(*recipe))].add(describe(made(*recipe)))

    assert [found for found in meanings.values() if len(found) > 1] == []
    assert None not in meanings


@both_ways
def test_a_caught_exception_prints_as_it_did(again):
    try:
        try:
            {}["key"]
        except KeyError as error:
            raise RowError(7) from error
    except RowError as error:
        caught = error

    def printed(error):
        return [line for line in "".join(traceback.format_exception(error)).splitlines() if line.strip(" ~^")]

    assert printed(again(caught)) == printed(caught)


@both_ways
def test_a_traceback_as_deep_as_the_stack_comes_back(again):
    def endless():
        endless()

    with pytest.raises(RecursionError) as raised:
        endless()

    assert traceback.extract_tb(again(raised.value).__traceback__) == traceback.extract_tb(raised.tb)


@both_ways
def test_an_animation_stays_at_its_frame_with_what_was_drawn_on_it(again):
    image = animation(1, "PNG")
    image.seek(1)
    image.putpixel((0, 0), (1, 2, 3))

    loaded = again(image)

    assert (loaded.tell(), loaded.n_frames, loaded.getpixel((0, 0))) == (1, 3, (1, 2, 3))
    loaded.seek(2)
    assert loaded.getpixel((1, 1)) == (200, 0, 0)


@both_ways
@pytest.mark.parametrize("format", ["GIF", "PNG", "TIFF", "WEBP"])
def test_an_animation_that_was_played_keeps_its_frames_or_is_refused(again, format, tmp_path):
    (tmp_path / "film").write_bytes(animation(1, format).fp.getvalue())
    with Image.open(tmp_path / "film") as image:
        played = describe(image)
        if format == "WEBP":
            with pytest.raises(Unsendable, match="frames"):
                again(image)
        else:
            assert describe(again(image)) == describe(again(again(image))) == played


@both_ways
def test_a_photograph_keeps_edits_to_its_exif(again):
    image = saved([Image.new("L", (2, 2))], "JPEG")
    image.getexif()[274] = 6

    assert dict(again(image).getexif()) == {274: 6}


@both_ways
def test_a_sentinel_is_the_same_object(again):
    assert again([MISSING])[0] is MISSING
    assert again([Missing()])[0] is not MISSING


def test_a_read_only_result_stays_read_only():
    assert not as_a_row(np.broadcast_to(7, 3)).flags.writeable


class Login:
    def __init__(self):
        self.user, self.password = "me", "secret"

    def __getstate__(self):
        return {"user": self.user}


def test_what_a_class_leaves_out_of_its_pickle_stays_out():
    assert b"secret" not in RowCodec({"Login": Login}).encode(Login())[0]
