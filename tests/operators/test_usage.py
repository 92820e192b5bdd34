import re


def commands(command, *path):
    """The path of every command, found as a user would find it."""
    listed = re.findall(r"^  (\w+) ", command(*path, "--help").out.partition("\nCommands:")[2], re.M)
    return [found for name in listed for found in commands(command, *path, name)] or [path]


def test_every_command_gives_help_and_refuses_an_unknown_flag(command):
    paths = commands(command)

    assert {("savings",), ("history", "import")} <= set(paths)
    for path in paths:
        assert "--no-such-flag" in command(*path, "--no-such-flag", status=2).err


def test_a_missing_or_bad_argument_is_wrong_usage(command):
    assert "JOB" in command("run", status=2).err
    assert "--session-lifetime" in command("serve", "--session-lifetime", "soon", status=2).err
