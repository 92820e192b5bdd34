"""An edit to code or to a value recomputes from that step on, is named, and hits again when undone."""

import pytest

from edits import Edit

RULES = {"rules.py": "def normalise(x): return x.«lower|upper»()\ndef clean(x): return normalise(x)"}
DEEP = "code-changed: f -> clean -> normalise (rules.py)"
PACKAGE = {
    "pkg/__init__.py": "from .steps import g",
    "pkg/steps.py": "from . import limits\ndef g(x): return x[: limits.WIDTH]",
    "pkg/limits.py": "WIDTH = «1|2»",
}


def installed(version):
    return {
        "site-packages/shout/__init__.py": "def g(x): return x + '«!|?»'",
        "site-packages/shout-0.dist-info/METADATA": f"Name: shout\nVersion: {version}\n",
    }


CODE = {
    "two calls deep": Edit(
        "def h(x): return x * «1|2»\ndef g(x): return h(x)\ndef f(x): return g(x)",
        "code-changed: f -> g -> h (job.py)",
    ),
    "from import": Edit("from rules import clean\ndef f(x): return clean(x)", DEEP, RULES),
    "module attribute": Edit("import rules\ndef f(x): return rules.clean(x)", DEEP, RULES),
    "import in the function": Edit(
        "def f(x):\n    from rules import clean\n    return clean(x)", DEEP, RULES
    ),
    "import_module": Edit(
        "import importlib\ndef f(x): return importlib.import_module('rules').clean(x)",
        "code-changed: f -> rules -> normalise (rules.py)",
        RULES,
    ),
    "plug-in": Edit(
        "import importlib\nplugin = importlib.import_module('rul' + 'es')\ndef f(x): return plugin.clean(x)",
        DEEP,
        RULES,
    ),
    "editable install": Edit(
        "import site\nsite.addsitedir('site-packages')\nimport rules\ndef f(x): return rules.clean(x)",
        DEEP,
        {
            "src/rules.py": RULES["rules.py"],
            "site-packages/rules.pth": "../src",
            "site-packages/rules-1.dist-info/METADATA": "Name: rules\nVersion: 1\n",
        },
    ),
    "installed package": Edit(
        "sys.path.append('site-packages')\nimport shout\ndef f(x): return shout.g(x)",
        "package-changed: shout 1.0 -> 1.1",
        installed("«1.0|1.1»"),
    ),
    "package imported in the function": Edit(
        "sys.path.append('site-packages')\ndef f(x):\n    import shout\n    return shout.g(x)",
        "package-changed: shout 1.0 -> 1.1",
        installed("«1.0|1.1»"),
    ),
    "method of a base class": Edit(
        """
        class Base:
            def m(self, x): return x * «1|2»
        class K(Base):
            def __call__(self, x): return self.m(x)
        f = K()
        """,
        "code-changed: K -> Base.m (job.py)",
    ),
    "method of a global": Edit(
        "class K:\n    def m(self, x): return x * «1|2»\nk = K()\ndef f(x): return k.m(x)",
        "code-changed: f -> K.m (job.py)",
    ),
    "method of a new instance": Edit(
        "class K:\n    def m(self, x): return x * «1|2»\ndef f(x): return K().m(x)",
        "code-changed: f -> K.m (job.py)",
    ),
    "try to else": Edit(
        """
        def fail(): raise KeyError
        def f(x):
            try:
                try:
                    x += "!"
        «|        except KeyError: return "inner"
                else:
        »            fail()
        «        except KeyError: return "inner"
        |»    except KeyError: return "outer"
        """,
        "code-changed: f (job.py)",
    ),
    "property of a dataclass": Edit(
        """
        @dataclasses.dataclass(frozen=True)
        class Row:
            text: str
            tags: list[str] = dataclasses.field(default_factory=list)
            @property
            def size(self): return len(self.text) + «1|2»
        def f(x): return Row(x).size
        """,
        "code-changed: f -> Row.size (job.py)",
    ),
    "decorator": Edit(
        """
        def loud(function):
            @functools.wraps(function)
            def wrapper(x): return function(x) + "«!|?»"
            return wrapper
        @loud
        def f(x): return x
        """,
        "code-changed: wrapper (job.py)",
    ),
    "decorated": Edit(
        """
        def logged(function):
            @functools.wraps(function)
            def wrapper(x): return function(x)
            return wrapper
        @logged
        def f(x): return x * «1|2»
        """,
        "code-changed: wrapper -> f (job.py)",
    ),
    "single dispatch": Edit(
        "@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef text(x: str): return «1|2»",
        "code-changed: f -> text (job.py)",
    ),
    "single dispatch method": Edit(
        """
        class K:
            @functools.singledispatchmethod
            def m(self, x): return 0
            @m.register
            def text(self, x: str): return «1|2»
        k = K()
        def f(x): return k.m(x)
        """,
        "code-changed: f -> K.text (job.py)",
    ),
    "table of functions": Edit(
        "def g(x): return x * «1|2»\nSTEPS = {'g': g, 'l': len}\ndef f(x): return STEPS['g'](x)",
        "code-changed: f -> g (job.py)",
    ),
    "globals by name": Edit(
        "def rule_a(x): return x * «1|2»\ndef f(x): return globals()['rule_' + 'a'](x)",
        "code-changed: f -> globals() -> rule_a (job.py)",
    ),
    "match statement": Edit(
        "def f(x):\n    match x.split():\n        case ['«the|a»', noun]: return noun",
        "code-changed: f (job.py)",
    ),
    "coroutine": Edit(
        "import asyncio\nasync def g(x): return x * «1|2»\ndef f(x): return asyncio.run(g(x))",
        "code-changed: f -> g (job.py)",
    ),
    "subclass of a library's class": Edit(
        """
        from html.parser import HTMLParser
        class Text(HTMLParser):
            def handle_data(self, data): self.text = data * «1|2»
        def f(x):
            parser = Text()
            parser.feed(f"<p>{x}</p>")
            return parser.text
        """,
        "code-changed: f -> Text.handle_data (job.py)",
    ),
    "patched function": Edit(
        "import rules\nrules.normalise = lambda x: x * «1|2»\ndef f(x): return rules.clean(x)",
        "code-changed: f -> clean -> <lambda> (job.py)",
        {"rules.py": "def normalise(x): return x\ndef clean(x): return normalise(x)"},
    ),
    "model that is defined later": Edit(
        """
        import pydantic
        class Outer(pydantic.BaseModel): inner: "Inner"
        class Inner(pydantic.BaseModel): a: int = «1|2»
        def f(x): return Outer(inner={}).model_dump()
        """,
        "code-changed: f -> Outer -> Inner (job.py)",
    ),
    "validator of a model": Edit(
        """
        import pydantic
        class Row(pydantic.BaseModel):
            text: str
            @pydantic.field_validator("text")
            @classmethod
            def tidy(cls, text): return text.«lower|upper»()
        def f(x): return Row(text=x).model_dump()
        """,
        "code-changed: f -> Row.tidy (job.py)",
    ),
}

VALUES = {
    "constant": Edit("WIDTH = «1|2»\ndef f(x): return x[:WIDTH]", "WIDTH"),
    "relative imports": Edit("import pkg\ndef f(x): return pkg.g(x)", "limits.WIDTH", PACKAGE),
    "closure": Edit("def make(width): return lambda x: x[:width]\nf = make(«1|2»)", "width"),
    "default": Edit("def f(x, width=«1|2»): return x[:width]", "width"),
    "callee's default": Edit("def g(x, *, width=«1|2»): return x[:width]\ndef f(x): return g(x)", "width"),
    "partial": Edit("def g(x, width): return x[:width]\nf = functools.partial(g, width=«1|2»)", "g.width"),
    "pattern": Edit("WORD = re.compile('«t|a».')\ndef f(x): return WORD.findall(x)", "WORD"),
    "bound builtin": Edit("find = re.compile('«t|a».').findall\ndef f(x): return find(x)", "find"),
    "bound builtin as the step": Edit("f = '«a|b» {}'.format", "str.format"),
    "item getter": Edit("f = operator.itemgetter(«0|1»)", "itemgetter"),
    "middle of a million": Edit(
        "TABLE = [0] * 1_000_000\nTABLE[500_000] = «1|2»\ndef f(x): return TABLE[500_000]", "TABLE"
    ),
    "class attribute": Edit("class Config: width = «1|2»\ndef f(x): return x[:Config.width]", "Config.width"),
    "module attribute set at run time": Edit(
        "import conf\nconf.WIDTH = «1|2»\ndef f(x): return x[:conf.WIDTH]",
        "conf.WIDTH",
        {"conf.py": "WIDTH = 0"},
    ),
    "enum value": Edit(
        "class Level(enum.Enum):\n    LOW = «1|2»\n    HIGH = 9\ndef f(x): return Level.LOW.value",
        "Level.LOW",
    ),
    "chosen member": Edit(
        "Mode = enum.Enum('Mode', 'A B')\nMODE = Mode.«A|B»\ndef f(x): return MODE.name", "MODE"
    ),
    "dataclass default": Edit(
        "@dataclasses.dataclass\nclass Config:\n    width: int = «1|2»\ndef f(x): return x[:Config().width]",
        "Config.width",
    ),
    "nested config": Edit(
        """
        from types import SimpleNamespace
        @dataclasses.dataclass
        class Config:
            name: str
            limits: SimpleNamespace
        config = Config("a", SimpleNamespace(width=«1|2», height=5))
        def f(x): return x[:config.limits.width]
        """,
        "config.limits.width",
    ),
    "argv": Edit("def f(x): return x + sys.argv[1]", "sys.argv", arguments=["«a|b»"]),
    "argparse": Edit(
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--width", type=int)
        args = parser.parse_args()
        def f(x): return x[:args.width]
        """,
        "args.width",
        arguments=["--width=«1|2»"],
    ),
    "json at import": Edit(
        "CONFIG = json.load(open('c.json'))\ndef f(x): return x[:CONFIG['width']]",
        "CONFIG",
        {"c.json": '{"width": «1|2»}'},
    ),
    "configparser": Edit(
        "import configparser\nini = configparser.ConfigParser()\n"
        "ini.read('c.ini')\nf = lambda x: ini['a']['b']",
        "ini._sections",
        {"c.ini": "[a]\nb = «1|2»"},
    ),
    "variable at import": Edit(
        "MODE = os.getenv('MODE')\ndef f(x): return MODE", "MODE", env={"MODE": "«a|b»"}
    ),
    "date at import": Edit(
        "import datetime\nSINCE = datetime.date(2024, 1, «1|2»)\ndef f(x): return SINCE.day", "SINCE"
    ),
    "template": Edit(
        "import string\nT = string.Template('«a|b» $x')\ndef f(x): return T.substitute(x=x)", "T.template"
    ),
    "decimal context": Edit(
        "import decimal\ndecimal.getcontext().prec = «3|4»\ndef f(x): return str(decimal.Decimal(1) / 3)",
        "the decimal context",
    ),
    "time zone": Edit(
        "import datetime, time\ntime.tzset()\ndef f(x): return datetime.datetime.fromtimestamp(0).hour",
        "the time zone",
        env={"TZ": "«UTC0|JST-9»"},
    ),
    "context variable": Edit(
        "import contextvars\nMODE = contextvars.ContextVar('m')\n"
        "MODE.set(«1|2»)\ndef f(x): return MODE.get()",
        "MODE",
    ),
    "array": Edit(
        "import numpy as np\nW = np.zeros(5000)\nW[2500] = «1|2»\ndef f(x): return float(np.sum(W))", "W"
    ),
    "model instance": Edit(
        "import pydantic\nclass C(pydantic.BaseModel): width: int\n"
        "c = C(width=«1|2»)\nf = lambda x: x[:c.width]",
        "c.width",
    ),
    "name in a query": Edit(
        """
        import pandas as pd
        LIMIT = «1|2»
        def f(x): return len(pd.DataFrame({"a": [1, 2, 3]}).query("a > @LIMIT"))
        """,
        "LIMIT",
    ),
    "salted hash": Edit("import hashlib\nH = hashlib.sha256(b'«a|b»')\ndef f(x): return H.hexdigest()", "H"),
    "CSV dialect": Edit(
        "import csv\ncsv.register_dialect('d', delimiter='«a|t»')\nf = lambda x: next(csv.reader([x], 'd'))",
        "the registered CSV dialects",
    ),
    "added to builtins": Edit("import builtins\nbuiltins.WIDTH = «1|2»\ndef f(x): return x[:WIDTH]", "WIDTH"),
    "data under a version": Edit(
        "PROMPT = '«a|b»'\n@cm.op(name='ask', version=1)\ndef f(x): return PROMPT + x", "PROMPT"
    ),
}
for edit in VALUES.values():
    edit.reason = f"value-changed: {edit.reason}"
EDITS = CODE | VALUES


@pytest.mark.parametrize("case", EDITS)
@pytest.mark.slow(after=10)
def test_an_edit_recomputes_from_its_step_and_is_named(project, case):
    EDITS[case].check_recomputes(project)


@pytest.mark.parametrize(
    ("value", "warnings"),
    [
        ("functools.reduce(lambda inner, _: [inner], range(20_000), [«1|2»])", 0),
        ("[«1|2»]; VALUE.append({'self': VALUE})", 0),
        ("functools.reduce(lambda inner, _: (inner, inner), range(200), «1|2»)", 0),
        ("functools.reduce(lambda inner, _: (inner,), range(200_100), «1|2»)", 1),
    ],
    ids=["deep", "cyclic", "shared along countless paths", "past the limit"],
)
def test_an_awkward_value_gets_a_result_or_a_refusal(project, value, warnings):
    project.place = "loky"
    edit = Edit(f"""
        VALUE = {value}
        def f(x):
            inner = VALUE
            while not isinstance(inner, int): inner = inner[0]
            return inner
    """)
    edit.run(project, 1, workers=1)
    project.place = "driver"

    run = edit.run(project, 2)

    assert run.result == [2] * 6
    assert ["VALUE is nested more than 200,000 deep" in text for text in run.warnings] == [True] * warnings


def test_equal_values_of_seven_types_have_seven_keys(project):
    project.write_job("""
        def f(line):
            mark("f")
            return repr(VALUE)
        results = []
        for VALUE in [1, 1.0, True, "1", [1], (1,), {1}] * 2:
            results += cm.read_text("in/a.txt").map(f).distinct().collect()
        show(results)
    """)

    run = project.run()

    assert run.result == ["1", "1.0", "True", "'1'", "[1]", "(1,)", "{1}"] * 2
    assert run.calls == {"f": 7 * 2}
