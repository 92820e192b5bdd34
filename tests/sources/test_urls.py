"""fsspec URLs as inputs and outputs. S3 jobs run in processes of their own, as s3fs starts a thread."""

import gzip
import itertools
import re
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

import cachemgr_client as cm
from s3_server import s3_server
from sources.ordinary_files import CASES, files_of, tarred, zipped

LINES = [f"line {n} of {n * n}" for n in range(300)]
DATA = "\n".join(LINES).encode()
_buckets = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(server, monkeypatch):
    client, name = server.use(monkeypatch), f"bucket-{next(_buckets)}"
    client.create_bucket(Bucket=name)
    monkeypatch.setenv("BUCKET", f"s3://{name}")
    return SimpleNamespace(
        name=name,
        put=lambda key, data: client.put_object(Bucket=name, Key=key, Body=data),
        get=lambda key: client.get_object(Bucket=name, Key=key)["Body"].read(),
        keys=lambda: [entry["Key"] for entry in client.list_objects_v2(Bucket=name)["Contents"]],
        uploads=lambda: client.list_multipart_uploads(Bucket=name).get("Uploads", []),
    )


@pytest.mark.slow
def test_an_unchanged_object_is_recognised_without_downloading_it(server, bucket, project):
    bucket.put("logs/a é.log", DATA)
    bucket.put("logs/b.log.gz", gzip.compress(b"packed\n"))
    bucket.put("logs/c.log", b"old\n")
    project.write_job("""
        import time

        def seen(line):
            mark("seen")
            time.sleep(0.005)
            return line

        show(cm.read_text(os.environ["BUCKET"] + "/logs/*.log*", split_size=1000).map(seen).collect())
    """)
    assert project.run(policy="always", workers=2).result == [*LINES, "packed", "old"]
    assert len(set(server.downloads())) == 3

    warm = project.run(policy="always")
    assert (warm.result, warm.calls, server.downloads()) == ([*LINES, "packed", "old"], {}, [])

    bucket.put("logs/c.log", b"new\n")
    changed = project.run(policy="always")
    assert (changed.result, changed.calls) == ([*LINES, "packed", "new"], {"seen": 1})
    assert set(server.downloads()) == {f"/{bucket.name}/logs/c.log"}


def test_prefixes_names_and_faults(bucket, project):
    for key in ("t/", "t/empty.csv"):
        bucket.put(key, b"")
    bucket.put("t/a [1].csv", b"n;m\n1;2\n")
    bucket.put("t/sub/b.csv", b"n\n3\n")
    bucket.put("t/.hidden", b"n\n4\n")
    bucket.put("t", b"")
    bucket.put("u [old]/c.csv", b"n\n5\n")
    bucket.put("bad.csv", b"n\n1\n\xff\n")
    project.write_job("""
        def attempt(path):
            try:
                return [row["n"] for row in cm.read_csv(os.environ["BUCKET"] + path)]
            except cm.InputError as error:
                return str(error).removeprefix(os.environ["BUCKET"])[:40]

        paths = ["/t", "/t/", "/t/**/*.csv", "/t/a [1].csv", "/t/*.txt", "/gone", "-not/x", "/bad.csv"]
        paths += ["/u [old]", "/u [old]/*.csv", "/[u]*/*.csv"]
        show(list(map(attempt, paths)))
    """)

    assert project.run(workers=1).result == [
        *[["1", "3"]] * 3,
        ["1"],
        "/t/*.txt matches no file.",
        "/gone: no such file or directory.",
        "-not/x: no such file or directory.",
        "/bad.csv, line 3: byte 0xff is not UTF-8",
        *[["5"]] * 3,
    ]


def test_an_object_appears_whole_or_not_at_all(bucket, project):
    bucket.put("in", DATA)
    bucket.put("kept", b"yesterday")
    project.write_job("""
        bucket = os.environ["BUCKET"]
        lines = cm.read_text(bucket + "/in", split_size=1000)
        failing = lines.map(lambda line: 1 / (int(line.split()[1]) - 299))

        def attempt(job, path):
            try:
                job.write_text(bucket + path)
            except (ZeroDivisionError, cm.InputError) as error:
                return str(error)

        paths = ["/out/all.gz", "/kept", "/new", "/in", "-not/x"]
        show(list(map(attempt, [lines, failing, failing, lines, lines], paths)))
    """)

    written, kept, new, own_input, no_bucket = project.run(workers=1).result

    assert (written, kept, new) == (None, "division by zero", "division by zero")
    assert "is also an input" in own_input and "does not exist" in no_bucket
    assert gzip.decompress(bucket.get("out/all.gz")) == DATA + b"\n"
    assert (bucket.keys(), bucket.get("kept")) == (["in", "kept", "out/all.gz"], b"yesterday")


@pytest.mark.slow
def test_ordinary_files_read_as_they_do_locally(bucket, project):
    for number, case in enumerate(CASES.values()):
        for name, content in files_of(case).items():
            bucket.put(f"{number}/{name}", content)
    project.write_job("""
        from sources.ordinary_files import CASES, check

        for number, case in enumerate(CASES.values()):
            check(case, f"{os.environ['BUCKET']}/{number}/", 30)
        show(number + 1)
    """)

    run = project.run(workers=1, policy="off", env={"PYTHONPATH": str(Path(__file__).parents[1])})

    assert run.result == len(CASES)


@pytest.mark.parametrize("key", ["limited", "writer"])
def test_a_policy_for_one_prefix_is_enough(bucket, project, key):
    project.write_job("""
        bucket = os.environ["BUCKET"]
        cm.from_items(["a"]).write_text(bucket + "/team/out.txt")
        cm.from_items([]).write_text(bucket + "/team/empty.txt")
        try:
            cm.from_items(["a"]).write_text(bucket + "/other/out.txt")
        except cm.InputError as error:
            print(error)
        if os.environ["AWS_ACCESS_KEY_ID"] == "limited":
            assert cm.read_text([bucket + "/team/", bucket + "/team/o*"]).collect() == ["a", "a"]
    """)

    run = project.run(workers=1, env={"AWS_ACCESS_KEY_ID": key})

    assert run.stdout.endswith("/other/out.txt cannot be written: Access Denied.\n")
    assert {key: bucket.get(key) for key in bucket.keys()} == {"team/empty.txt": b"", "team/out.txt": b"a\n"}  # noqa: SIM118


def test_only_changed_partitions_are_uploaded(server, bucket, project):
    bucket.put("out/day=2/notes.txt", b"mine")
    project.write_job("""
        import sys

        out = os.environ["BUCKET"] + "/out/"
        rows = cm.from_items({"day": n, "x": x} for n, x in enumerate(sys.argv[1]))
        rows.write_parquet(out, partition_by="day")
        if len(sys.argv) > 2:
            show(cm.read_parquet(out + "*/*.parquet").collect())
    """)
    project.run("job.py", "abc", workers=1)
    server.requests()

    run = project.run("job.py", "aB", "read", workers=1)

    changes = {
        (verb, re.search(r"day%3D(.)", uri)[1])
        for verb, uri in server.requests()
        if verb in ("PUT", "DELETE")
    }
    assert changes == {("PUT", "1"), ("DELETE", "2")}
    assert run.result == [{"x": "a", "day": 0}, {"x": "B", "day": 1}]
    assert "out/day=2/notes.txt" in bucket.keys() and not bucket.uploads()  # noqa: SIM118


class OddHandler(SimpleHTTPRequestHandler):
    """Labels every .gz as encoded, refuses what is private, and drops the line in the middle of cut.txt."""

    def send_head(self):
        return self.send_error(403) if "private" in self.path else super().send_head()

    def end_headers(self):
        if self.path.endswith(".gz"):
            self.send_header("Content-Encoding", "gzip")
        super().end_headers()

    def copyfile(self, source, sink):
        sink.write(source.read(100 if "cut" in self.path else -1))


def test_what_web_servers_do(project):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (project.folder / "a.gz").write_bytes(gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    (project.folder / "a.zip").write_bytes(zipped(a="zipped"))
    project.write("cut.txt", DATA.decode())
    pq.write_table(pa.table({"n": [1, 2]}), project.folder / "a.parquet", row_group_size=1)
    project.write_job("""
        import aiohttp

        # aiohttp's limit on a whole download, of five minutes by default, must not apply.
        aiohttp.client.DEFAULT_TIMEOUT = aiohttp.ClientTimeout(total=1e-6)

        def attempt(name):
            try:
                read = cm.read_parquet if "parquet" in name else cm.read_text
                return read(os.environ["WEB"] + name).collect()
            except cm.InputError as error:
                return str(error).removeprefix(os.environ["WEB"])[:28]

        show(list(map(attempt, ["a.gz", "a.zip", "a.parquet", "private", "gone", "cut.txt"])))
    """)
    with web_server(OddHandler, project.folder) as url:
        assert project.run(env={"WEB": url + "/"}, workers=1).result == [
            ["one", "two"],
            ["zipped"],
            [{"n": 1}, {"n": 2}],
            "private cannot be read: 403,",
            "gone: no such file or direct",
            "cut.txt cannot be read: Resp",
        ]


def test_file_urls_are_percent_decoded(tmp_path):
    for name in ("a b é.txt", "100%41.txt"):
        (tmp_path / name).write_text(name, "utf-8")
        urls = [(tmp_path / name).as_uri(), f"file://{tmp_path}/{name}", f"file://localhost{tmp_path}/{name}"]
        assert cm.read_text(urls).collect() == [name] * 3


@contextmanager
def web_server(handler, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}"
        finally:
            web.shutdown()


def test_a_web_server_that_ignores_ranges(project):
    project.write("plain.txt", DATA.decode())
    (project.folder / "packed.gz").write_bytes(gzip.compress(b"packed"))
    project.write_job("""
        urls = [os.environ["WEB"] + path for path in ("/plain.txt", "/packed.gz?version=1")]
        show(cm.read_text(urls, split_size=1000).map(lambda line: mark("seen") or line).collect())
    """)
    with web_server(SimpleHTTPRequestHandler, project.folder) as url:
        cold, warm = (project.run(env={"WEB": url}, workers=1) for _ in range(2))

    assert cold.result == warm.result == [*LINES, "packed"]
    assert (cold.calls, warm.calls) == ({"seen": 301}, {})


def test_a_file_system_without_versions_is_read_again(tmp_path):
    url = f"memory://{tmp_path.name}/out.txt"
    for text in ("one", "two"):
        (tmp_path / "in").write_text(text)
        cm.read_text(f"file://{tmp_path}/in").write_text(url)
        assert cm.read_text(url).map(str).collect() == [text]


def test_members_of_an_archive(tmp_path):
    for text in ("one", "three"):
        with zipfile.ZipFile(tmp_path / "in.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.txt", DATA)
            archive.writestr("b.txt.gz", gzip.compress(text.encode()))
        assert cm.read_text(f"zip://*.txt*::{tmp_path}/in.zip", split_size=1000).collect() == [*LINES, text]


@pytest.mark.parametrize("name", ["in.zip", "in.tar.gz"])
def test_the_advice_on_an_archive_of_several_files_works(name):
    members = {"a.txt": "a", "d/b.txt": "b"}
    Path(name).write_bytes(zipped(**members) if "zip" in name else tarred("w:gz", **members))
    with pytest.raises(cm.InputError, match="archive") as raised:
        cm.read_text(name).collect()

    assert cm.read_text(re.search(r'"(.*)"', str(raised.value))[1] + name).collect() == ["a", "b"]


def test_urls_that_cannot_be_read():
    with pytest.raises(cm.InputError, match=r"nowhere://x cannot be read: .*nowhere"):
        cm.read_text("nowhere://x").collect()
    with pytest.raises(cm.InputError, match="read_files yields local paths"):
        cm.read_files("memory://x")
