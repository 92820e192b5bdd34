import csv
import datetime
import json
import random
from decimal import Decimal
from pathlib import Path

import pytest

import cachemgr_client as cm
from marks import mark
from sources.ordinary_files import BARE, BODY, CASES, CLEAN, HEADER, ROWS, check, files_of


@pytest.mark.parametrize("name", CASES)
def test_a_file_gives_its_records_or_names_the_cause(name, uncached):
    for member, content in files_of(CASES[name]).items():
        Path("in", member).parent.mkdir(parents=True, exist_ok=True)
        Path("in", member).write_bytes(content)
    for split_size in (1, 11, "4MiB"):
        check(CASES[name], "in", split_size)


def seen(row):
    mark("seen")
    return row


def long_table(rows=4000):
    return HEADER + "".join(f"{n},item {n * n % 89},{n % 7}\n" for n in range(rows))


def test_a_footer_is_found_again_as_a_long_file_grows_and_shrinks():
    job = cm.read_csv("in", split_size="4KB").map(lambda row: row["id"])
    for rows in (4000, 4500, 3000):
        Path("in").write_text(long_table(rows) + f"({rows} rows)\n")
        assert job.collect() == list(map(str, range(rows)))
        assert rows == 4000 or cm.last_report().splits_computed <= 4

    Path("in").write_text(long_table(3000) + "\nEnd of report\n")
    with pytest.raises(cm.InputError, match=r"line 3003: .*skip_footer=1 "):
        job.collect()


def test_a_late_value_in_a_spacer_column_is_kept():
    Path("in").write_text("a,,b\n" + "1,,2\n" * 10_000 + "3,late,4\n")
    rows = cm.read_csv("in").collect()
    assert (rows[0], rows[-1]) == ({"a": "1", "b": "2"}, {"a": "3", "": "late", "b": "4"})


def test_an_option_that_confirms_the_reading_keeps_the_stored_results(calls):
    Path("in").write_text(CLEAN)
    cm.read_csv("in").map(seen).collect()
    confirmed = cm.read_csv("in", header=True, skip_rows=0, skip_footer=0, quoting="minimal")

    assert confirmed.map(seen).collect() == ROWS
    assert calls() == {"seen": 2}


@pytest.mark.parametrize(
    ("text", "option"),
    [(BARE, {"quoting": "minimal"}), (BODY, {"header": True}), (CLEAN + "Total,,12\n", {"skip_footer": 0})],
)
def test_a_stored_result_does_not_hide_a_doubt(text, option):
    Path("in").write_text(text)
    assert cm.read_csv("in", **option).map(dict).collect()
    with pytest.raises(cm.InputError, match=next(iter(option))):
        cm.read_csv("in").map(dict).collect()


def test_a_mark_that_overrules_the_encoding_is_in_the_key():
    Path("1").write_text("é", "utf-8")
    Path("2").write_text("é", "utf-8-sig")
    assert [cm.read_text(name, encoding="cp1252").map(str).collect() for name in "12"] == [["Ã©"], ["é"]]


def test_columns_are_not_taken_for_a_choice_or_for_new_names():
    Path("in").write_text(CLEAN)
    with pytest.raises(cm.InputError, match="header=True to replace"):
        cm.read_csv("in", columns=["a", "b", "c"]).collect()
    with pytest.raises(cm.InputError, match="names every field"):
        cm.read_csv("in", columns=["id"], header=True).collect()


def test_markers_are_left_out_of_a_pattern_unless_it_names_them():
    for name in ("out/part-0", "out/_SUCCESS", "out/_temporary/part-1"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)

    assert cm.read_text(["out/*", "**/part-*"]).collect() == ["out/part-0"] * 2
    assert cm.read_text(["out/_S*", "out/_temporary"]).collect() == ["out/_SUCCESS", "out/_temporary/part-1"]


def test_types_convert_cells_and_an_empty_one_is_none():
    Path("in").write_text("n,ok,day,price,note\n 1,False,2024-05-01,0.10,a\n,yes, ,2,\n")
    types = {"n": int, "ok": bool, "day": datetime.date, "price": Decimal}

    assert cm.read_csv("in", types=types).collect() == [
        {"n": 1, "ok": False, "day": datetime.date(2024, 5, 1), "price": Decimal("0.10"), "note": "a"},
        {"n": None, "ok": True, "day": None, "price": Decimal(2), "note": ""},
    ]


@pytest.mark.parametrize(
    ("types", "cause"),
    [
        ({"item": int}, "(?s)column 'item', int cannot convert 'tea'.*in, line 2"),
        ({"iten": int}, "id, item, amount"),
    ],
)
def test_types_name_the_column_and_the_cell(types, cause):
    Path("in").write_text(CLEAN)
    with pytest.raises(cm.InputError, match=cause):
        cm.read_csv("in", types=types).collect()


def test_an_edited_converter_is_seen(project):
    project.write("in", CLEAN)
    project.write_job("""
        def cents(text):
            mark("cents")
            return int(text) * 100

        show(cm.read_csv("in", types={"amount": cents}).map(lambda row: row["amount"]).collect())
    """)
    first, second = project.run(policy="always"), project.run(policy="always")
    project.edit("job.py", "* 100", "* 10")

    assert (first.result, second.result, second.calls) == ([500, 700], [500, 700], {})
    assert project.run(policy="always").result == [50, 70]


def json_value(chance, depth=0):
    text = "".join(
        chance.choices(['"', "\\", ",", "[", "]", "{", "}", "é", "\n", " "], k=chance.randrange(6))
    )
    if depth > 2 or chance.random() < 0.4:
        return chance.choice([None, 1.5, 10**20, text, text])
    members = [json_value(chance, depth + 1) for _ in range(chance.randrange(4))]
    return members if chance.random() < 0.5 else {f"{text}{n}": member for n, member in enumerate(members)}


@pytest.mark.parametrize("seed", range(12))
def test_a_json_array_reads_as_json_loads_reads_it(seed, uncached):
    chance = random.Random(seed)
    records = [json_value(chance) for _ in range(30)]
    Path("in").write_text(json.dumps(records, indent=chance.choice([None, 1]), ensure_ascii=False), "utf-8")
    for split_size in (1, chance.randint(2, 40), chance.randint(40, 400)):
        assert cm.read_json("in", split_size=split_size).collect() == records


def test_an_element_added_to_a_json_array_costs_one_split(calls):
    records = [{"n": n, "text": f"row {n * n}"} for n in range(3000)]
    job = cm.read_json("in", split_size="8KB").map(seen)
    Path("in").write_text(json.dumps(records))
    job.collect()
    calls()

    Path("in").write_text(json.dumps([*records, {"n": None}]))

    assert job.collect() == [*records, {"n": None}]
    assert calls()["seen"] < 500


def test_an_error_in_a_step_gives_the_line_of_the_json_element():
    Path("in").write_text('[\n {"n":\n 1},\n {"n": 0}\n]')
    with pytest.raises(ZeroDivisionError, match="in, line 4"):
        cm.read_json("in").map(lambda row: 1 / row["n"]).collect()


@pytest.mark.parametrize("seed", range(15))
def test_escaped_cells_read_as_the_csv_module_wrote_them(seed, uncached):
    chance = random.Random(seed)
    quoting = chance.choice([csv.QUOTE_NONE, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    cells = ["x" + "".join(chance.choices('ab",\\\n ', k=chance.randrange(6))) for _ in range(40)]
    rows = [{"a": a, "b": b} for a, b in zip(cells[::2], cells[1::2], strict=True)]
    with open("in", "w", newline="") as file:
        writer = csv.DictWriter(file, "ab", quoting=quoting, escapechar="\\", doublequote=bool(seed % 2))
        writer.writeheader()
        writer.writerows(rows)

    for split_size in (1, chance.randint(2, 60), "4MiB"):
        job = cm.read_csv("in", quoting=quoting, escapechar="\\", header=True, split_size=split_size)
        assert job.collect() == rows
