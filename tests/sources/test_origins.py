"""Stored results rest on a reader's options and on its splits' origins. These pins are release 0.1's."""

import gzip
from pathlib import Path

import pytest

from cachemgr.digests import digest_of
from cachemgr_client.sources import TextSource, scan_files
from cachemgr_client.sources.delimited.options import checked_options
from cachemgr_client.sources.delimited.source import CsvSource
from cachemgr_client.sources.jsonl import JsonlSource

TABLE = b"id,item\n1,tea\n2,jam\n"


def csv_source(skip_rows=None):
    return CsvSource("in", checked_options(None, skip_rows, None, None, None, None, None), "utf-8", "4MiB")


def pin(source, content):
    Path("in").write_bytes(content)
    [splits] = scan_files(source, source.resolve()[0], None, spool="", mapper=map)
    return digest_of("pin", source.name, sorted(source.options.items()), [s.origin for s in splits])[:12]


@pytest.mark.parametrize(
    ("source", "content", "released"),
    [
        (TextSource("in"), b"\xef\xbb\xbfa\r\nb", "f31bdceb5593"),
        (
            TextSource("in", encoding="utf-16"),
            gzip.compress("\ufeffé\n".encode("utf-16-le"), mtime=0),
            "4988e6a91f87",
        ),
        (JsonlSource("in"), b'{"a": 1}\n', "3a81b6057ef8"),
        (csv_source(), TABLE, "09055b0aad9e"),
        (csv_source(skip_rows=2), b"Title\n\n" + TABLE.replace(b"\n", b",\n"), "3246d0aacaf1"),
        (csv_source(), b'a\tb\n"x\ny"\t#1\n', "74e025420504"),
    ],
    ids=["text", "utf-16", "jsonl", "csv", "skip_rows", "tsv"],
)
def test_a_file_that_was_read_rightly_keeps_its_results(source, content, released):
    assert pin(source, content) == released


@pytest.mark.parametrize(
    ("content", "released"),
    [
        (TABLE + TABLE, "ee5add287af9"),
        (TABLE + b"\x1a", "93d07d51b3bb"),
        (TABLE + b"(2 rows)\n", "1f6742a87655"),
        (b"id,item\n1,tea\n# note\n2,jam\n", "5341a9f8b2be"),
        (b",id\n,1\n", "f9dc280e7625"),
    ],
    ids=["joined", "ctrl-z", "count", "comment", "spacer"],
)
def test_a_file_that_was_misread_misses_them(content, released):
    assert pin(csv_source(), content) != released
