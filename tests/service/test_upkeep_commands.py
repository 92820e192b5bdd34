import json
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from cachemgr.embedded import FOLDER, open_embedded
from cachemgr_client.cli import main
from items import COUNT, Clock, flip_last_byte, item_blocks, item_files, put
from row_helpers import KEPT, held, key, rows
from servers import ADMIN, OTHER_WRITE, READ, WRITE


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["cachemgr", *arguments])
        monkeypatch.setattr("cachemgr_client.settings._for_good", {})
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in arguments else out + err

    return run


@pytest.fixture
def stored(cache_dir):
    cache = open_embedded(cache_dir, 10**7)
    return SimpleNamespace(
        old=put(open_embedded(cache_dir, 10**7, clock=Clock()), "old", job="nightly"),
        counted=put(cache, "counted", bytes(5000), operations=(COUNT,), job="nightly"),
        odd=put(cache, "odd", job="[red]\x1b[2J", writer="ci", seconds=9.0),
    )


def listed(command, *arguments):
    return [item["origin"] for item in command("ls", "--json", *arguments)]


def test_stats_add_up_to_the_files(command, stored, cache_dir):
    stats = command("stats", "--json")

    assert (stats["items"], stats["jobs"]["nightly"]["items"]) == (3, 2)
    assert stats["bytes"] == item_blocks(cache_dir)
    assert stats["bytes"] == sum(share["bytes"] for share in stats["writers"].values())
    assert command("stats", "--writer", "ci", "--json")["items"] == 1


def test_rows_are_listed_counted_and_removed_while_still_in_the_journal(command, cache_dir):
    cache = open_embedded(cache_dir, 10**7)
    cache.add_rows("t", KEPT, rows(range(1201)))
    cache.forget_rows("t", [key(0)])

    assert command("stats", "--json")["jobs"]["nightly"]["items"] == 2
    assert "parse (1,200 rows, kept)" in command("ls")
    assert "parse (1 row forgotten)" in command("ls")
    assert {(item["rows"], *item["side_inputs"]) for item in command("ls", "--json")} == {(1200,), (None,)}
    command("rm", "--operation", "parse")
    assert held(cache, range(1201)) == []


@pytest.mark.parametrize("name", ["ls", "stats"])
def test_names_stay_text(command, stored, name):
    assert "[red]\\x1b[2J" in command(name)


@pytest.mark.parametrize(
    ("conditions", "left"),
    [
        (["--job", "nightly"], ["odd"]),
        (["--operation", "count"], ["odd", "old"]),
        (["--older-than", "7d"], ["odd", "counted"]),
        (["--writer", "ci"], ["counted", "old"]),
        (["--job", "nightly", "--operation", "parse"], ["odd", "counted"]),
        (["--all", "--dry-run"], ["odd", "counted", "old"]),
        (["--all"], []),
    ],
)
def test_rm_removes_what_meets_every_condition(command, stored, conditions, left):
    command("rm", *conditions)

    assert listed(command) == left


def test_rm_takes_keys_as_ls_shows_them(command, stored):
    assert stored.old.key[:12] in command("ls")

    assert command("rm", stored.old.key[:12], stored.odd.key, "--json")["removed"] == 2
    assert listed(command) == ["counted"]


def test_rm_refuses_what_is_ambiguous_or_malformed(command, cache_dir):
    starts = [put(open_embedded(cache_dir, 10**7), str(number)).key[0] for number in range(17)]

    assert "give more of it" in command("rm", max(starts, key=starts.count), status=1)
    for arguments in [[], [""], ["../x"], ["--older-than", "soon"], ["--all", "--remote"]]:
        command("rm", *arguments, status=2)
    assert len(listed(command)) == 17


def test_rm_does_not_empty_the_local_cache_when_a_server_was_named(command, stored):
    assert "add --remote" in command("rm", "--all", "--server", "http://127.0.0.1:1", status=2)
    assert len(listed(command)) == 3


def test_the_version_is_printed(command):
    assert command("--version") == f"cachemgr {version('cachemgr')}\n"


def test_prune_evicts_down_to_a_limit(command, stored):
    assert command("prune", "--max-size", "5000", "--json")["evicted"] == 2
    assert listed(command) == ["odd"]


def test_verify_fails_until_repaired(command, stored, cache_dir):
    flip_last_byte(*item_files(cache_dir, stored.odd.key))

    assert command("verify", "--json", status=1)["damaged"] == [stored.odd.key]
    assert stored.odd.key in command("verify", "--repair")
    assert "2 items: none damaged" in command("verify")


def test_no_command_touches_a_file_that_the_cache_did_not_write(command, stored, cache_dir):
    [item_file] = item_files(cache_dir, stored.old.key)
    mine = [cache_dir / "index.sqlite", cache_dir / FOLDER / "notes.txt", item_file.with_name("mine.item")]
    mine.append(item_file.with_name(item_file.name + ".copy"))
    for file in mine:
        file.write_text("mine")

    for arguments in [["verify", "--repair"], ["prune", "--max-size", "0"], ["rm", "--all"]]:
        command(*arguments)

    assert [file.read_text() for file in mine] == ["mine"] * 4
    assert not item_file.exists()


def test_only_remote_acts_on_the_server(command, stored, server, monkeypatch):
    monkeypatch.setenv("CACHEMGR_SERVER", server.url)
    monkeypatch.setenv("CACHEMGR_TOKEN", ADMIN)
    put(server.client(WRITE), "from ci", job="upkeep")
    put(server.client(OTHER_WRITE), "from laptop", job="upkeep")

    assert command("rm", "--all", "--json")["removed"] == 3
    assert "laptop" in command("ls", "--remote", "--job", "upkeep")
    assert "admin role" in command("rm", "--remote", "--job", "upkeep", "--token", READ, status=1)
    command("rm", "--remote", "--job", "upkeep", "--writer", "laptop")

    assert listed(command, "--remote", "--job", "upkeep") == ["from ci"]
    assert command("stats", "--remote", "--json")["jobs"]["upkeep"]["items"] == 1
    assert command("prune", "--remote", "--json")["evicted"] == 0
    assert command("verify", "--remote", "--json")["damaged"] == []
