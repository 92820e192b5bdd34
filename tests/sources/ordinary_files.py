"""Files as banks, spreadsheets, databases and Spark leave them, each with the records that were meant."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
from typing import NamedTuple

import zstandard

import cachemgr_client as cm

HEADER, BODY = "id,item,amount\n", "1,tea,5\n2,jam,7\n"
CLEAN = HEADER + BODY
NAMES = ["id", "item", "amount"]
WORDS = "name,city,team\nAl,Rome,red\nBo,Oslo,blue\n"
BARE = 'text\tlabel\n"so it goes\t1\nplain\t0\nthe end"\t1\n'
OBJECTS = [{"a": 1, "b": ["x]", {"c": '}",\\'}]}, {"a": 2, "b": []}]


class Case(NamedTuple):
    """With a `refusal`, the file raises it, and gives the records once the options are passed."""

    files: object
    records: list | None
    options: dict = {}  # noqa: RUF012
    refusal: str | None = None
    reader: str = "read_csv"


def table(text, delimiter=","):
    return list(csv.DictReader(io.StringIO(text), delimiter=delimiter, restval=""))


def as_it_stands(text, **options):
    return Case(text, table(text), options)


def zipped(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(mode, **members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def headless(text, *names):
    return Case(text, table(",".join(names) + "\n" + text), {"columns": names}, "line 1: .*columns=")


def footed(footer, lines, text=CLEAN):
    return Case(text + footer, table(text), {"skip_footer": lines}, f"footer.*skip_footer={lines} ")


def lines(files, records, refusal=None, **options):
    return Case(files, records, options, refusal, "read_text")


def documents(files, records, refusal=None):
    return Case(files, records, {}, refusal, "read_json")


ROWS = table(CLEAN)

ABOVE_THE_HEADER = {
    "a title": Case("Shop report\n\n" + CLEAN, ROWS),
    "a title with no gap": Case("Sales\n" + CLEAN, ROWS),
    "a title, padded": Case("Shop report,,\n,,\n" + CLEAN, ROWS),
    "a title, centred": Case(",Shop report,\n" + CLEAN, ROWS),
    "a title with commas": Case("Shop report, north, 2024\n" + CLEAN, ROWS),
    "a quoted title": Case('"Shop report, north"\n"by ""Al"""\n\n' + CLEAN, ROWS),
    "a title over semicolons": Case(
        "Report, May\n\na;b\n1,5;2,5\n3,5;4\n", table("a;b\n1,5;2,5\n3,5;4\n", ";")
    ),
    "a title over words": Case("Staff\n" + WORDS, table(WORDS)),
    "a padded title over two columns": Case("Staff,\n,\nname,city\nAl,Rome\n", table("name,city\nAl,Rome\n")),
    "a title over one column": Case("Weights\n\nkg\n3\n4\n", table("kg\n3\n4\n")),
    "a title over years": Case("GDP\n\nland,2019,2020\nPeru,3,4\n", table("land,2019,2020\nPeru,3,4\n")),
    "a title over a header alone": Case("Shop report\n\n" + HEADER, []),
    "a bank's details": Case("Account,Main\nOwner,Al\nFrom,2024-01-01\nBalance,12.50\n\n" + CLEAN, ROWS),
    "labels over two columns": Case(
        "Account:,77\nTo:,May\n\nday,sum\n1,5\n2,6\n", table("day,sum\n1,5\n2,6\n")
    ),
    "details over two columns": Case("Account,77\nIn,EUR\n\nday,sum\n1,5\n", table("day,sum\n1,5\n")),
    "details that could be a table": Case(
        "Account,Main\nSum,5\n\nday,sum\n1,5\n", table("day,sum\n1,5\n"), {"skip_rows": 3}, "skip_rows=3"
    ),
    "a dated sentence over words": Case("Staff, north, 2024\n\n" + WORDS, table(WORDS)),
    "groups over the names": Case("Keys,,Values,\na,b,c,d\nx,y,1,2\n", table("a,b,c,d\nx,y,1,2\n")),
    "comments": Case("# exported 1 May, 9:00, by the till\n# units: jars\n" + CLEAN, ROWS),
    "a comment as wide as the table": Case("#a,b,c\n" + CLEAN, ROWS),
    "a sentence as wide as a table of words": Case("# by Al, Bo, Cy\n" + WORDS, table(WORDS)),
    "a comment with an open quote": Case('# sizes,"in cm\n\n' + CLEAN, ROWS),
    "more comments than a sample holds": Case(f"# {'note ' * 400}\n" * 20 + CLEAN, ROWS),
    "comments over a header that begins with #": Case(
        "##v4\n##by Al\n#id,n\n1,5\n", [{"#id": "1", "n": "5"}]
    ),
    "comments over one column": Case("# names\nname\nAl\n", [{"name": "Al"}]),
    "comments between the rows": Case(
        "# top\n" + CLEAN.replace("\n2", "\n# later, on, 2\n#x\n2") + "# end\n", ROWS
    ),
    "a code fence": Case("```csv\n" + CLEAN + "```\n", ROWS),
    "a name over values with commas": Case(
        "name\nSmith, J\nDoe, A\n",
        [{"name": "Smith, J"}, {"name": "Doe, A"}],
        {"delimiter": ";"},
        "delimiter=",
    ),
    "a header that is one name short": Case(
        "a,b\nr1,x,y\nr2,z,w\n",
        table("row,a,b\nr1,x,y\nr2,z,w\n"),
        {"columns": ["row", "a", "b"], "header": True},
        "names 2 columns",
    ),
    "units": Case(
        HEADER + ",,(kg)\n" + BODY,
        ROWS,
        {"skip_rows": 2, "columns": NAMES},
        "units.*skip_rows=2 and columns=",
    ),
    "two rows of names": Case("key,what,how many\n" + CLEAN, ROWS, {"skip_rows": 1}, "skip_rows=1"),
}

COLUMNS = {
    "from column B": Case(",id,item,amount\n,1,tea,5\n,2,jam,7\n", ROWS),
    "from cell C3, under a title": Case("Report,,,,\n,,,,\n,,id,item,amount\n,,1,tea,5\n,,2,jam,7\n", ROWS),
    "spacers": Case("id,,item,,amount\n1,,tea,,5\n2,,jam,,7\n", ROWS),
    "a delimiter after each row": Case(HEADER + BODY.replace("\n", ",\n"), ROWS),
    "a delimiter after one row": Case(HEADER + "1,tea,5,,\n2,jam,7\n", ROWS),
    "a stray delimiter before an empty cell": Case(
        "a,b,c\n1,x,\n2,y,\n3,z, z,\n", None, {}, "line 4: .*4 fields"
    ),
    "repeated names": Case("a,n,n,n.1,n\nx,1,2,3,4\n", table("a,n,n.2,n.1,n.3\nx,1,2,3,4\n")),
    "two unnamed columns with values": Case(",,n\n0,a,5\n", [{"": "0", ".1": "a", "n": "5"}]),
    "new names": Case(CLEAN, table("a,b,c\n" + BODY), {"columns": ["a", "b", "c"], "header": True}),
    "names that the header has too": Case(CLEAN, ROWS, {"columns": NAMES}),
    "numbered fields": Case(BODY, table("column_1,column_2,column_3\n" + BODY), {"header": False}),
}

NO_HEADER = {
    "readings": headless("ST001,2024-01-01,3.5\nST001,2024-01-02,4.25\n", "station", "day", "mm"),
    "numbers": headless("1,2,3\n4,5,6\n", "a", "b", "c"),
    "one column": headless("10\n20\n30\n", "n"),
    "one row": headless("1,tea,5\n", *NAMES),
    "years of birth": headless("Al,1999\nBo,2001\n", "name", "born"),
    "prices": headless("Al,2000\nBo,350\n", "name", "paid"),
    "addresses": headless("Al,al@example.com\nBo,bo@example.com\n", "name", "mail"),
    "labels": headless("fine,pos\nbad,neg\ngood,pos\nnice,pos\n", "text", "label"),
    "a word that comes once more": headless("Al,Rome\nBo,Oslo\nCy,Rome\n", "name", "city"),
    "a word that comes back late": headless(
        "".join(f"{a}{b}{c},{b}{c}\n" for a in "xyz" for b in "abcdef" for c in "ghijklm"), "name", "team"
    ),
    "links between names": headless("Al,Bo\nBo,Cy\nCy,Al\n", "from", "to"),
    "names of files": headless("cat.jpg,Tom\ndog.jpg,Rex\nhen.jpg,Pip\n", "file", "name"),
    "sentences": headless("Where is the cat?,It is at home.\nWho has my pen?,You have it there.\n", "q", "a"),
    "a name that is also a word below": as_it_stands("word,tag\n" + "a,DET\ncat,NOUN\n" * 20 + "word,NOUN\n"),
    "words, joined with their marks": Case(("\ufeff" + WORDS) * 2, table(WORDS) * 2),
    "a list of fields": as_it_stands("name,type\nid,integer\nname,string\n"),
    "a name that is also a state": as_it_stands("name,active\nAl,active\nBo,away\n"),
    "answers in sentences": as_it_stands("What did you think?\nIt was very good.\nI did not care.\n"),
    "questions as names": as_it_stands("Who are you then?,Where do you live?\nAl,Rome\nBo,Oslo\n"),
    "a gap in the first row": headless("1,n/a,\n2,5,6\n3,7,8\n", "a", "b", "c"),
    "under comments": Case("# by the till\n" + BODY, ROWS, {"columns": NAMES}, "line 2: .*columns="),
    "numbers as names": Case("a,1,5\nx,3,4\n", table("a,1,5\nx,3,4\n"), {"header": True}, "header=True"),
}

BELOW_AND_BETWEEN = {
    "joined": Case(CLEAN * 3, ROWS * 3),
    "joined, with marks and quotes": Case(('\ufeff"id","item","amount"\r\n' + BODY) * 2, ROWS * 2),
    "joined, with sep lines": Case(("sep=;\n" + CLEAN.replace(",", ";")) * 2, ROWS * 2),
    "joined, with comments": Case(("# May, 2024\n" + CLEAN) * 2, ROWS * 2),
    "joined, with spacers": Case("id,,item,amount\n1,,tea,5\n2,,jam,7\n" * 2, ROWS * 2),
    "joined, in another order": Case(
        CLEAN + "item,id,amount\ntea,1,5\n", None, {}, "line 4: .*another order"
    ),
    "joined, with titles": Case(("Report\n" + CLEAN) * 2, None, {}, "line 6: the header comes again"),
    "Ctrl-Z": Case(CLEAN + "\x1a", ROWS),
    "Ctrl-Z on the last row": Case(CLEAN.rstrip() + "\x1a\r\n", ROWS),
    "Ctrl-Z after lines": lines("a\nb\n\x1a", ["a", "b"]),
    "Ctrl-Z after JSON": Case("1\n2\n\x1a", [1, 2], reader="read_jsonl"),
    "psql's count": Case(CLEAN + "(2 rows)\n\n", ROWS),
    "sqlcmd's count": Case("n\n1\n2\n\n(2 rows affected)\n", table("n\n1\n2\n")),
    "a note": footed("End of report\n", 1),
    "padded notes": footed(",,\nSource: the till,,\n\nPrinted,1 May,\n", 3),
    "a sentence as wide as the table": footed("\nMade 1 May, 9:00, by Al\n", 1),
    "a note under words": footed("\nConfidential\n", 1, WORDS),
    "a phrase right under words": footed("End of report\n", 1, WORDS),
    "totals": footed("Total,,12\n", 1),
    "totals as a row": as_it_stands(CLEAN + "Total,,12\n", skip_footer=0),
    "more footer than rows": Case(CLEAN, [], {"skip_footer": 5}),
}

QUOTES = {
    "bare, across rows": Case(
        BARE,
        [
            {"text": '"so it goes', "label": "1"},
            {"text": "plain", "label": "0"},
            {"text": 'the end"', "label": "1"},
        ],
        {"quoting": csv.QUOTE_NONE},
        "line 2: .*quoting=",
    ),
    "meant, across rows": Case(BARE, table(BARE, "\t"), {"quoting": "minimal"}),
    "bare, within a row": Case(
        'a\tb\n"Hi" she said\t1\n"no\t2\n', [{"a": '"Hi" she said', "b": "1"}, {"a": '"no', "b": "2"}]
    ),
    "bare, with commas": Case(
        'a,b\n"Hi" she said,1\n', [{"a": '"Hi" she said', "b": "1"}], {"quoting": "none"}, "quoting="
    ),
    "backslashes": Case(
        'id,text\n1,"a \\"big\\", red\n\\\\"\n2,b\\,c\\\nd\n',
        [{"id": "1", "text": 'a "big", red\n\\'}, {"id": "2", "text": "b,c\nd"}],
        {"escapechar": "\\"},
        "escapechar=",
    ),
    "a backslash before a delimiter": Case(
        "id,text\n1,b\\,c\n", [{"id": "1", "text": "b,c"}], {"escapechar": "\\"}, "escapechar="
    ),
    "indented code in a TSV": Case('id\tcode\n1\t"if x:\n\tgo()"\n', [{"id": "1", "code": "if x:\n\tgo()"}]),
}

PLAIN_ALREADY = {
    "years as names": as_it_stands("land,2019,2020\nPeru,3,4\n"),
    "days as names": as_it_stands("land,1/22/20,1/23/20\nPeru,3,4\n"),
    "a frame with numbered columns": as_it_stands(",0,1\n0,5,6\n1,7,8\n"),
    "wavelengths": as_it_stands("sample,400,410,420\ns,0.1,0.2,0.3\n"),
    "an index over words": as_it_stands(",n\na,x\nb,y\n"),
    "a name that begins with #": as_it_stands("#id,n\n1,5\n2,6\n"),
    "colours": as_it_stands("#hex,name\n#fff,white\n#000,black\n"),
    "hashtags": as_it_stands("#tag\n#a\nb\n"),
    "a blank line under the header": as_it_stands("name,city\n\nAl,Rome\nBo,Oslo\n"),
    "a word among numbers": as_it_stands("name,size\nAl,large\nBo,3\nCy,4\n"),
    "a short last row": as_it_stands("name,size\nAl,3\nBo\n"),
    "a half-written last row": as_it_stands(CLEAN + "3"),
    "the word total, counted": as_it_stands("word,count\nthe,9\ntotal,2\n"),
    "a column's name as its value": as_it_stands("word\na\nword\n"),
    "an address on two lines": as_it_stands('id,address\n1,"Main St\nRome, Italy"\n'),
    "a count inside a quoted field": as_it_stands('id,log\n1,"done\n\n(2 rows)\n"\n'),
    "a Windows path": as_it_stands('id,path\n1,"C:\\dir\\"\n'),
    "text that begins like bzip2": lines("BZh91\n", ["BZh91"]),
    "an array on each line": Case(
        '[{"a": 1}, {"a": 2}]\n[]\n', [[{"a": 1}, {"a": 2}], []], reader="read_jsonl"
    ),
}

BYTES = {
    "UTF-16": Case(CLEAN.replace(",", "\t").encode("utf-16"), ROWS),
    "UTF-16, big-endian and compressed": lines(
        gzip.compress("\ufeffé\n日\n".encode("utf-16-be")), ["é", "日"]
    ),
    "UTF-16 without a mark": lines(
        "plain\n".encode("utf-16-le"), ["plain"], "encoding=", encoding="utf-16-le"
    ),
    "UTF-32": lines("plain\n".encode("utf-32"), ["plain"], "utf-32", encoding="utf-32"),
    "marks overrule the encoding": lines(
        {"1": "é".encode(), "2": "\ufeffé", "3": "é".encode("utf-16")}, ["Ã©", "é", "é"], encoding="cp1252"
    ),
    **{
        f"{module.__name__} under a plain name": Case({"a.csv": module.compress(CLEAN.encode())}, ROWS)
        for module in (gzip, bz2, lzma, zstandard)
    },
    "plain under a compressed name": Case({"a.csv.gz": CLEAN}, ROWS),
    "a zip from macOS": Case(
        {"a.zip": zipped(**{"d/": "", "d/a.csv": CLEAN, "__MACOSX/d/._a.csv": "?"})}, ROWS
    ),
    "a zip of two": Case({"a.zip": zipped(a=CLEAN, b=CLEAN)}, None, {}, "archive of several files"),
    "a workbook": Case(zipped(**{"[Content_Types].xml": "", "xl/a.xml": ""}), None, {}, "workbook"),
    "a tar": lines({"a.tar": tarred("w", a="a\nb\n")}, ["a", "b"]),
    "a compressed tar": lines({"a.tgz": tarred("w:gz", **{"./._a": "?", "./a": "a\nb\n"})}, ["a", "b"]),
    "a tar of two": lines({"a.tar.xz": tarred("w:xz", a="a\n", b="b\n")}, None, "archive of several files"),
}

FOLDERS = {
    "Spark's": lines(
        {
            "part-0": "a\n",
            **dict.fromkeys(["_SUCCESS", "_committed_7", "_started_7", "_metadata", ".part-0.crc"], "?"),
            **dict.fromkeys(["_temporary/0/part-0", "day=1/_SUCCESS", "day=1_$folder$", "b._COPYING_"], "?"),
        },
        ["a"],
    ),
    "underscores": lines({"_index.md": "a", "_posts/_temporary.md": "b"}, ["a", "b"]),
    "numbered": lines({f"day{n}/{n * 5}.txt": str(n) for n in range(12)}, list(map(str, range(12)))),
    "Parquet as CSV": Case({"a.parquet": "PAR1"}, None, {}, r"read_parquet\("),
    "Parquet under a plain name": Case(b"PAR1\x15\0\x15\xe8", None, {}, "read_parquet"),
    "CSV as JSON Lines": Case({"a.csv.gz": CLEAN}, None, {}, r"read_csv\(", "read_jsonl"),
}

JSON = {
    "an array as JSON Lines": Case(json.dumps(OBJECTS), None, {}, r"read_json\(", "read_jsonl"),
    "an indented object as JSON Lines": Case(
        json.dumps(OBJECTS[0], indent=1), None, {}, r"read_json\(", "read_jsonl"
    ),
    "an array": documents(json.dumps(OBJECTS), OBJECTS),
    "an indented array from Windows": documents(
        ("\n" + json.dumps(OBJECTS, indent=2) + "\r\n").encode("utf-16"), OBJECTS
    ),
    "an object": documents(json.dumps(OBJECTS[0], indent=2), OBJECTS[:1]),
    "nothing": documents({"a": "[ ]", "b": "", "c": "null"}, [None]),
    "a truncated array": documents('[\n{"a": 1},\n{"a"', None, "line 3: .*does not end"),
    "a missing element": documents("[1,\n2,\n,3]", None, "line 3: not valid JSON"),
    "JSON Lines": documents('{"a": 1}\n{"a": 2}\n', None, "line 2: .*read_jsonl"),
    "JSON Lines of arrays": documents("[1, 2]\n[3, 4]\n", None, "line 2: .*read_jsonl"),
}

CASES = {
    f"{kind}: {name}": case
    for kind, cases in {
        "above": ABOVE_THE_HEADER,
        "columns": COLUMNS,
        "no header": NO_HEADER,
        "below": BELOW_AND_BETWEEN,
        "quotes": QUOTES,
        "plain": PLAIN_ALREADY,
        "bytes": BYTES,
        "folders": FOLDERS,
        "JSON": JSON,
    }.items()
    for name, case in cases.items()
}


def files_of(case):
    files = case.files if isinstance(case.files, dict) else {"in": case.files}
    return {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}


def check(case, folder, split_size):
    def read(**options):
        try:
            return getattr(cm, case.reader)(folder, split_size=split_size, **options).collect()
        except cm.InputError as error:
            return str(error)

    if case.refusal:
        message = read()
        assert isinstance(message, str) and re.search(case.refusal, message), message
    if case.records is not None:
        records = read(**case.options)
        assert records == case.records, records
