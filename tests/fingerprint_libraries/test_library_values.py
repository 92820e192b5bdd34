"""All of a library's value is in its key, and reading it is no change."""

import datetime
import io
import json
import os
import pathlib
import subprocess
import sys

import attrs
import duckdb
import networkx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.spatial
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from tqdm import tqdm

from cachemgr_client.fingerprint import digest_value, fingerprint
from cachemgr_client.fingerprint.shipping import receive, ship
from cachemgr_client.fingerprint.walk import Walk

POINTS = np.arange(8.0).reshape(4, 2)


@attrs.frozen(cache_hash=True)
class Options:
    width: int


def having(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def extended(base):
    return type("Extended", (base,), {})


def frame(n):
    return pd.DataFrame({"a": [1, 1], "b": [n, 5]})


def animation(n, form):
    file, frames = io.BytesIO(), [Image.new("RGB", (2, 2), (shade, 0, 0)) for shade in (0, 90 * n)]
    frames[0].save(file, form, save_all=True, append_images=frames[1:], lossless=True)
    return Image.open(io.BytesIO(file.getvalue()))


def second_frame(image):
    image.seek(1)
    image.load()
    image.seek(0)


def unsorted(n):
    return scipy.sparse.csr_matrix(([1, n, 3], [1, 0, 0], [0, 3]), shape=(1, 2))


# How a value is made from a number, and how it is read.
VALUES = {
    "an array's attribute": (lambda n: having(np.arange(3).view(extended(np.ndarray)), scale=n), np.sum),
    "a hard mask": (lambda n: np.ma.array([1, 2], mask=[0, 1], hard_mask=n == 2), np.ma.filled),
    "a frame's attribute": (lambda n: having(frame(1), name=n), pd.DataFrame.describe),
    "a frame's flags": (lambda n: frame(1).set_flags(allows_duplicate_labels=n == 1), len),
    "a series' attribute": (lambda n: having(pd.Series(["a"]), unit=n), lambda series: series.str.len()),
    "a Polars frame's attribute": (lambda n: having(pl.DataFrame({"a": [1]}), _unit=n), len),
    "a date's attribute": (lambda n: having(extended(datetime.date)(2020, 1, 1), unit=n), str),
    "a path's attribute": (lambda n: having(extended(pathlib.PurePosixPath)("a"), unit=n), str),
    "a cause": (lambda n: having(ValueError(), __cause__=KeyError(n)), vars),
    **{form: (lambda n, form=form: animation(n, form), second_frame) for form in ("GIF", "TIFF", "WEBP")},
    "a progress bar's items": (lambda n: tqdm([n], disable=True), list),
    "a frozen attrs class": (Options, hash),
    "a group-by": (lambda n: frame(n).groupby("a"), lambda groups: (groups["b"].sum(), groups.groups)),
    "a window": (lambda n: frame(1).rolling(n), lambda window: window.sum()),
    "a sparse matrix": (lambda n: scipy.sparse.csr_matrix([[n, 0]]), lambda matrix: matrix.sum()),
    "an unsorted sparse matrix": (unsorted, lambda matrix: matrix.max()),
    "a k-d tree": (lambda n: scipy.spatial.KDTree(POINTS + n), lambda tree: tree.query([1, 1])),
    "a vectoriser": (lambda n: TfidfVectorizer().fit(["red"] * n + ["tan"]), lambda v: v.transform(["red"])),
    "a vocabulary": (lambda n: CountVectorizer(vocabulary=[f"a{n}"]), lambda v: v.transform(["red"])),
    "neighbours": (
        lambda n: KNeighborsClassifier(1, algorithm="kd_tree").fit(POINTS, [n, 0, 0, 0]),
        lambda model: model.predict(POINTS),
    ),
    "a graph": (networkx.path_graph, lambda graph: (graph.nodes, graph.degree)),
}
CHANGES = {
    "fitting": (SGDClassifier, lambda model: model.partial_fit(POINTS, [0, 1, 0, 1], classes=[0, 1])),
    "scaling a matrix": (lambda: unsorted(1), lambda matrix: (matrix.max(), matrix.data.fill(9))),
    "a new edge": (networkx.Graph, lambda graph: (graph.nodes, graph.add_edge(1, 2))),
    "another frame": (lambda: animation(1, "GIF"), lambda image: image.seek(1)),
    "a fill value": (lambda: np.ma.array([1]), lambda array: array.set_fill_value(3)),
}


def digests():
    return {case: digest_value(make(1)) for case, (make, _) in VALUES.items() if "attribute" not in case}


@pytest.mark.parametrize("case", VALUES)
def test_a_value_counts_whole_and_reading_it_is_no_change(case):
    make, read = VALUES[case]
    argument, captured = make(1), make(1)
    walk, taken = Walk.over(argument, "value", watched=False), fingerprint(lambda: captured)

    read(argument)
    read(captured)

    assert (walk.changed_by_call(), taken.changed_state()) == (False, None)
    assert digest_value(argument) == walk.digest() != digest_value(make(2))


@pytest.mark.parametrize("case", CHANGES)
def test_a_real_change_is_not_taken_for_a_cache(case):
    make, change = CHANGES[case]
    value = make()
    walk, taken = Walk.over(value, "value", watched=False), fingerprint(lambda: value)

    change(value)

    assert walk.changed_by_call() and taken.changed_state()


def test_the_digests_are_the_same_in_a_new_process():
    script = "import json, test_library_values as tests; print(json.dumps(tests.digests()))"
    environment = {**os.environ, "PYTHONHASHSEED": "random"}

    printed = subprocess.check_output(
        [sys.executable, "-B", "-c", script], cwd=os.path.dirname(__file__), env=environment
    )

    assert json.loads(printed) == digests()


def test_a_bar_that_is_only_updated_does_not_count():
    def digest(source, n):
        namespace = {"__name__": "notebook", "bar": tqdm([n], disable=True)}
        return fingerprint(eval(source, namespace)).digest

    assert digest("lambda: bar.update()", 1) == digest("lambda: bar.update()", 2) is not None
    assert digest("lambda: sum(bar)", 1) != digest("lambda: sum(bar)", 2)


def double(value):
    return value * 2


def test_a_function_in_a_lazy_frame_counts_by_its_code(monkeypatch):
    plan = pl.LazyFrame({"a": [1]}).select(pl.col("a").map_batches(double))
    before = digest_value(plan)

    monkeypatch.setattr(double, "__code__", (lambda value: value * 3).__code__)

    assert digest_value(plan) != before


def test_a_table_that_only_a_query_names_is_shipped():
    namespace = {"__name__": "notebook", "orders": pl.DataFrame({"a": [4]}), "duckdb": duckdb}
    exec("def f(): return duckdb.sql('select a from orders').fetchall()[0][0]", namespace)

    assert receive(ship(namespace["f"]))() == 4
