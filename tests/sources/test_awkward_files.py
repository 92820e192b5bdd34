"""Files as people save them: the clean file's records, or an error that names the cause."""

import os
import re
from pathlib import Path

import pytest

import cachemgr_client as cm
from marks import mark

CLEAN = "name,size\nZoë,3\nBob,4\n"
ROWS = [{"name": "Zoë", "size": "3"}, {"name": "Bob", "size": "4"}]


def save(content, name="in"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.rstrip(),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n,\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("name,size", " name ,size "),
        '\ufeff"name";"size"\n"Zoë";"3"\n"Bob";"4"\n',
    ],
)
def test_csv_reads_as_the_clean_file(text):
    assert cm.read_csv(save(text)).collect() == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('item,n\n5" disk,1\n8" disk,2\n', [{"item": '5" disk', "n": "1"}, {"item": '8" disk', "n": "2"}]),
        (
            "item;price, net\ntea;1,5\nink;2\n",
            [{"item": "tea", "price, net": "1,5"}, {"item": "ink", "price, net": "2"}],
        ),
        (",n\n0,5\n", [{"": "0", "n": "5"}]),
        ('name\nAl\n""\n\nBo\n', [{"name": "Al"}, {"name": ""}, {"name": "Bo"}]),
        ("a,b,c\n1\n2,3\n", [{"a": "1", "b": "", "c": ""}, {"a": "2", "b": "3", "c": ""}]),
        ("a,b\n", []),
        ("a,b", []),
        ("", []),
    ],
)
def test_csv_oddities(text, rows):
    assert cm.read_csv(save(text), split_size=4).collect() == rows


def test_a_csv_field_of_a_megabyte():
    field = "line, and\n" * 100_000
    assert cm.read_csv(save(f'a,b\n"{field}",1\n2,3\n'), split_size="64KB").collect() == [
        {"a": field, "b": "1"},
        {"a": "2", "b": "3"},
    ]


def test_each_csv_file_has_its_own_header_and_a_changed_one_is_seen():
    job = cm.read_csv([save("a,b\n1,2\n", "1.csv"), save("b;a\n1;2\n", "2.csv")]).map(dict)
    assert job.collect() == [{"a": "1", "b": "2"}, {"b": "1", "a": "2"}]

    save("x,y\n1,2\n", "1.csv")

    assert job.collect() == [{"x": "1", "y": "2"}, {"b": "1", "a": "2"}]
    assert cm.last_report().splits_computed == 1


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize(
    "title",
    [
        "Sizes\n",
        "Sizes\n\n",
        "Sizes{0}\n{0}\n",
        "Sizes\nby Al\n\n",
        "Sizes, north, 2024\n",
        "\nSizes\n",
        "# note\n",
    ],
)
def test_a_title_is_passed_over_or_gives_the_option_that_mends_it(title, delimiter):
    path = save(title.format(delimiter) + CLEAN.replace(",", delimiter))
    assert cm.read_csv(path).collect() == ROWS
    with pytest.raises(cm.InputError, match=r"^in, line \d: .*skip_rows=\d") as raised:
        cm.read_csv(path, skip_rows=0).collect()

    advised = int(re.search(r"skip_rows=(\d+)", str(raised.value))[1])

    assert cm.read_csv(path, skip_rows=advised).collect() == ROWS


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (cm.read_csv, 'a,b\n"1\n1",2\n3,4,5\n', "line 4: the row has 3 fields.*delimiter="),
        (cm.read_csv, 'a,b\n1,2\n3,"4\n5,6\n', "line 3: a quoted field is never closed"),
        (cm.read_csv, "a,b;c\n1,2;3\n", 'line 1: .*delimiter="," or delimiter=";"'),
        (cm.read_csv, "a\n€\n".encode("cp1252"), 'line 2: byte 0x80 is not UTF-8.*encoding="cp1252"'),
        (
            cm.read_text,
            b"a\ncaf\xe9\n",
            'line 2: byte 0xe9 is not UTF-8.*encoding="latin-1".*errors="replace"',
        ),
        (cm.read_text, "plain\n".encode("utf-16-le"), 'line 1: .*encoding="utf-16-le".*errors='),
        (cm.read_jsonl, '{"a": 1}\n\n{"a": }\n', 'line 3: not valid JSON.*column 7.*on_error="skip"'),
        (cm.read_jsonl, '[\n  {"a": 1}\n]\n', "line 1: .*one whole value a line"),
        (cm.read_jsonl, "[" * 100_000, "line 1: .*nested too deeply"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_errors_give_the_line_and_the_way_out(reader, content, message):
    with pytest.raises(cm.InputError, match=f"^in, {message}"):
        reader(save(content)).collect()


def test_a_named_encoding_that_is_wrong():
    with pytest.raises(cm.InputError, match="line 3: byte 0x00 is not UTF-16"):
        cm.read_text(save("a\nb\n".encode("utf-16") + b"\0\xdc"), encoding="utf-16").collect()


def test_the_options_of_a_source_are_in_the_key():
    save(b"a;b,c\n\xe9;2,3\n")
    assert cm.read_text("in", encoding="latin-1").map(str).collect()[1] == "é;2,3"
    assert cm.read_text("in", encoding="cp1251").map(str).collect()[1] == "й;2,3"
    assert cm.read_text("in", errors="replace").map(str).collect()[1] == "\ufffd;2,3"
    assert cm.read_text("in", errors="ignore").map(str).collect()[1] == ";2,3"
    assert cm.read_csv("in", encoding="latin-1", delimiter=";").map(list).collect() == [["a", "b,c"]]
    assert cm.read_csv("in", encoding="latin-1", delimiter=",").map(list).collect() == [["a;b", "c"]]


def test_skipped_lines_are_counted_on_a_hit_too():
    job = cm.read_jsonl(save(b'1\noops\n"\xff"\n\xef\xbb\xbf2\n'), on_error="skip").map(str)
    for computed in (1, 0):
        assert job.collect() == ["1", "2"]
        assert (cm.last_report().skipped_records, cm.last_report().splits_computed) == (2, computed)


@pytest.mark.parametrize("kept", [lambda line: line == "7", lambda line: False])
def test_a_filter_that_empties_splits_hits_next_time(kept, calls):
    lines = list(map(str, range(100)))
    job = cm.read_text(save("\n".join(lines)), split_size=20).filter(lambda line: mark("f") or kept(line))

    assert job.collect() == job.collect() == list(filter(kept, lines))
    assert calls() == {"f": 100}


def test_names_with_spaces_brackets_and_accents():
    for name in ("logs [old]/b é.log", "logs [old]/a [1].log", "logs [old]/sub/c.log", "logs [old]/.hidden"):
        save(Path(name).name, name)
    save("", "logs [old]/empty.log")

    def read(paths):
        return cm.read_text(paths).collect()

    assert read("logs [old]/a [1].log") == ["a [1].log"]
    assert read("logs [old]/*.log") == ["a [1].log", "b é.log"]
    assert read("logs [old]") == read("**/*.log") == ["a [1].log", "b é.log", "c.log"]
    assert read([Path("logs [old]/sub"), "*/a*", "*/a*"]) == ["c.log", "a [1].log", "a [1].log"]


def test_paths_that_give_no_file():
    os.mkdir("empty")
    os.mkfifo("pipe")
    os.symlink("gone", "link")
    causes = {
        "*.log": "matches no file",
        "empty": "holds no files",
        "pipe": "is a pipe",
        "link": "no such file",
    }
    for path, cause in causes.items():
        with pytest.raises(cm.InputError, match=cause):
            cm.read_text(path).collect()


@pytest.mark.parametrize(
    ("reader", "option"),
    [
        (cm.read_text, {"encoding": "hex"}),
        (cm.read_text, {"errors": "skip"}),
        (cm.read_text, {"split_size": 0}),
        (cm.read_text, {"split_size": "lots"}),
        (cm.read_jsonl, {"on_error": "ignore"}),
        (cm.read_csv, {"delimiter": "\\t"}),
        (cm.read_csv, {"skip_rows": -1}),
        (cm.read_csv, {"skip_footer": "1"}),
        (cm.read_csv, {"header": 0}),
        (cm.read_csv, {"columns": "ab"}),
        (cm.read_csv, {"columns": ["a", "a"]}),
        (cm.read_csv, {"quoting": 2}),
        (cm.read_csv, {"escapechar": ","}),
        (cm.read_csv, {"types": {"a": "int"}}),
        (cm.read_parquet, {"columns": []}),
    ],
)
def test_bad_options_are_refused_at_once(reader, option):
    with pytest.raises(cm.InputError, match=next(iter(option))):
        reader("in", **option)


def test_whole_files_count_by_name_and_content(calls):
    save("one", "docs/a")
    save("", "docs/b")
    job = cm.read_files("docs").map(lambda path: mark(path.name) or (path, path.read_text()))
    assert job.collect() == [(Path("docs/a"), "one"), (Path("docs/b"), "")]
    calls()

    save("two", "docs/a")
    assert job.collect()[0] == (Path("docs/a"), "two")
    assert calls() == {"a": 1}

    os.rename("docs/b", "docs/c")
    assert job.collect()[1] == (Path("docs/c"), "")
    assert calls() == {"c": 1}
