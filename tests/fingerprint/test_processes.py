import pickle
import shutil
import sys

import pytest

from cachemgr_client.codec.keys import key_hashes
from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.fingerprint.shipping import Unshippable, receive, ship

JOB = """
    import dataclasses, enum, logging
    import rules
    from cachemgr_client.fingerprint import fingerprint
    class Level(enum.Enum):
        LOW = 1
        HIGH = 2
    @dataclasses.dataclass
    class Row:
        word: str
        level: Level = Level.LOW
    STOP = {"a", "the", "of", ("x", 1), None, Level.LOW, Level.HIGH}
    def f(word):
        logging.getLogger(__name__).info(word)
        return Row(rules.clean(word)), word in STOP, word in {"p", "q", "r"}
    print(fingerprint(f).digest, sorted(fingerprint(f).classes))
"""
RULES = """
    import functools
    class Word:
        def __init__(self, text): self.text = text
    @functools.cache
    def clean(word):
        import suffix
        return Word(word + suffix.TEXT)
"""


def test_the_digest_outlasts_copying_renaming_importing_and_hash_seeds(project, tmp_path):
    project.write({"job.py": JOB, "rules.py": RULES, "suffix.py": "TEXT = '!'"})
    elsewhere = shutil.copytree(project.root, tmp_path / "elsewhere")
    (elsewhere / "job.py").rename(elsewhere / "renamed.py")

    first = project.python("job.py", seed=1)

    assert not first.startswith("None")
    assert project.python("-c", "import renamed", seed=2, cwd=elsewhere) == first


def test_a_worker_without_the_modules_runs_them_and_its_results_load_here(project, tmp_path):
    rules = project.load("import rules", {"rules.py": RULES, "suffix.py": "TEXT = '!'"}).rules
    (tmp_path / "in").write_bytes(ship(rules.clean))
    worker = (
        "import pickle, pathlib\n"
        "from cachemgr_client.fingerprint import fingerprint, shipping\n"
        "f = shipping.receive(pathlib.Path('in').read_bytes())\n"
        "pathlib.Path('out').write_bytes(pickle.dumps(f('a')))\n"
        "print(fingerprint(f).digest)"
    )

    digest = project.python("-c", worker, cwd=tmp_path)

    word = pickle.loads((tmp_path / "out").read_bytes())
    assert (type(word), word.text, digest) == (rules.Word, "a!", fingerprint(rules.clean).digest)


def test_two_shipments_in_one_worker_keep_their_own_modules(project):
    shipments = [
        ship(
            project.load(
                "from rules import clean", {"rules.py": RULES, "suffix.py": f"TEXT = {text!r}"}
            ).clean
        )
        for text in "12"
    ]
    project.forget()

    first, second = map(receive, shipments)

    assert (first("a").text, second("a").text) == ("a1", "a2")


def test_a_worker_can_still_import_what_was_not_shipped(project):
    shipment = ship(project.load("from rules import a", {"rules.py": "def a(): return 1\nb = 2"}).a)
    project.forget()
    receive(shipment)

    assert sys.modules["rules"].b == 2


def test_shipped_keys_hash_as_the_originals_do(project):
    notebook = project.load("@dataclasses.dataclass(frozen=True)\nclass Key: a: int\nkeys = [Key(1), Key(2)]")

    assert key_hashes(receive(ship(notebook.keys))) == key_hashes(notebook.keys)


def test_a_long_chain_of_calls_ships(project):
    chain = "".join(f"def g{n}(): return g{n + 1}()\n" for n in range(400))

    assert receive(ship(project.load(f"{chain}def g400(): return 7").g0))() == 7


def test_locks_and_the_environment_are_the_workers_own(project, monkeypatch):
    source = (
        "from os import environ\nlock = threading.Lock()\ndef f():\n    with lock: return environ['COLOUR']"
    )
    received = receive(ship(project.load(source).f))
    monkeypatch.setenv("COLOUR", "red")

    assert received() == "red"


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("db", "db = sqlite3.connect(':memory:')\ndef g(): pass\ndef f(): return g, db"),
        ("rows", "def make(rows): return lambda: rows\nf = make(x for x in 'a')"),
        ("k.db", "class K: pass\nk = K()\nk.db = sqlite3.connect(':memory:')\nf = lambda: k"),
    ],
)
def test_what_cannot_be_shipped_is_named(project, name, source):
    with pytest.raises(Unshippable, match=f"^{name} cannot be sent"):
        ship(project.load(source).f)


def test_fingerprinting_imports_nothing_slow(project):
    script = (
        "import sys\nfrom cachemgr_client.fingerprint import fingerprint\n"
        "def f(x):\n    import numpy\n"
        "print('package:numpy' in fingerprint(f).parts)\n"
        "print({'numpy', 'cloudpickle', 'importlib.metadata'} & set(sys.modules))"
    )

    assert project.python("-c", script).split() == ["True", "set()"]
