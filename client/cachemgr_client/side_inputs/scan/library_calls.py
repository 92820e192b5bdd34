"""What a call gives and does, where the function is not the user's."""

from collections.abc import Hashable, Mapping

from cachemgr_client.side_inputs.scan import rules
from cachemgr_client.side_inputs.scan.frame import Site
from cachemgr_client.side_inputs.scan.heap import Heap, is_sink
from cachemgr_client.side_inputs.scan.rules import Source
from cachemgr_client.side_inputs.scan.values import (
    NONE,
    UNKNOWN,
    Arguments,
    Constant,
    Container,
    Function,
    Library,
    Method,
    Super,
    Value,
    joined,
    one,
)

_EMPTY_VALUES = frozenset(Library(f"builtins.{name}") for name in ("list", "dict", "set", "int", "float"))


class LibraryCalls:
    def __init__(self, heap: Heap, more: Mapping[str, Source]) -> None:
        self._more = more
        self.heap = heap
        self.seeded: frozenset[str] = frozenset()
        self.met: set[Source] = set()
        self.lines: set[Hashable] = set()
        """Where chance was met, so that the scan has judged it."""
        self.drawn_unseeded: set[str] = set()
        """Generators that some path draws from before it has seeded them."""
        self.seeds: set[str] = set()
        self.seeds_late: set[str] = set()

    def call_library(self, name: str, arguments: Arguments, site: Site) -> Value:
        heap, given = self.heap, joined(arguments.every)
        method = name.rpartition(".")[2]
        if source := self._source(name, arguments):
            self.met.add(source)
            self.lines.update([site.line] if source.kind == rules.RANDOM else ())
            result = heap.combined([given]).tainted(frozenset({source}))
            if site.discarded and source.kind != rules.CLOCK:  # it shuffles in place, say
                heap.escape(result.taint)
            return result
        if name == "builtins.super":
            return Value(frozenset(map(Super, site.first.things)))
        if method in ("__enter__", "__aenter__") and is_sink(Library(name)):
            return one(Library(name.rpartition(".")[0]))
        if rules.PASSES_ON.fullmatch(name) and arguments.positional and arguments.rest is None:
            return self._iterator(name, arguments, site)
        if self._only_shows(name, arguments):
            taint = heap.depends(given)  # a function among them is still called
            sink = one(Library(f"{name.partition('()')[0]}()"))
            return NONE if method in rules.SINK_METHODS | {"print", "write"} else sink.tainted(taint)
        if name in rules.WRITE_TO_A_FILE and Library(rules.LOG) in given.things:
            return one(Library(rules.LOG))
        if name in rules.OPENS and _appends(arguments, position=1):
            return one(Library(rules.LOG))
        if rules.BUILDS_A_CONTAINER.fullmatch(name):
            if given.things & _EMPTY_VALUES:  # what a `defaultdict` makes
                inner = Container((site.key, "default"))
                return heap.build(
                    Container(site.key), [one(inner), heap.elements(joined(arguments.every[1:]))]
                )
            named = [value for _, value in arguments.named]
            pairs = [heap.elements(heap.elements(given))] if "dict" in method.lower() else []
            return heap.build(Container(site.key), [*named, heap.elements(given), *pairs])
        result = self.call_unknown(method, arguments, site, pure=bool(rules.PURE.match(name)))
        return Value(one(Library(f"{name}()")).things, result.taint) if "()" not in name else result

    def call_unknown(self, method: str, arguments: Arguments, site: Site, *, pure: bool = False) -> Value:
        """It may keep what it is given, or act on it, unless it is known not to."""
        given = joined(arguments.every)
        taint = self.heap.depends(given)
        if method in rules.RUNS_SQL:
            texts = (each.value for each in given.things if isinstance(each, Constant))
            taint |= set(filter(None, map(rules.source_in_sql, map(str, texts))))
        if method in rules.SINK_METHODS and site.discarded:
            return UNKNOWN
        if method == "open" and _appends(arguments, position=0):
            return one(Library(rules.LOG))
        calls_back = any(isinstance(thing, Function | Method) for thing in given.things)
        pure = (pure or method in rules.PURE_METHODS) and not (site.discarded or calls_back)
        if not (pure or method in rules.CONTEXT_METHODS):
            self.heap.escape(taint | site.control)
            if site.discarded or given.things - {*NONE.things}:
                self.heap.escape(site.callee)
        return UNKNOWN.tainted(taint)

    def _iterator(self, name: str, arguments: Arguments, site: Site) -> Value:
        heap, shows = self.heap, is_sink(Library(name))
        columns = [heap.elements(each) for each in arguments.positional]
        if name == "builtins.enumerate":
            columns = [heap.combined(arguments.every[1:]), columns[0]]
        if name in ("builtins.enumerate", "builtins.zip"):
            columns = [heap.build(Container(site.key, len(columns)), columns)]
        iterator = heap.build(Container(site.key, 0 if shows else None), columns[:1] if shows else columns)
        return iterator.join(one(Library(f"{name}()"))) if shows else iterator

    def _only_shows(self, name: str, arguments: Arguments) -> bool:
        if name in ("os.write", "posix.write", "nt.write"):
            return bool(arguments.positional) and arguments.positional[0].things <= {Constant(1), Constant(2)}
        file = dict(arguments.named).get("file", NONE)
        return is_sink(Library(name)) and all(is_sink(t) or t == Constant(None) for t in file.things)

    def _source_when_passed(self, name: str) -> Source | None:
        """A function that is handed to a library, which may call it."""
        if name.endswith("seed"):
            return None
        if source := self._source(name, Arguments(rest=UNKNOWN)):
            self.met.add(source)
        return source

    def _source(self, name: str, arguments: Arguments) -> Source | None:
        for spelling in rules.spellings(name):
            if spelling in rules.CALLS:
                return rules.CALLS[spelling]
            if spelling in rules.UNLESS_GIVEN:
                source, position = rules.UNLESS_GIVEN[spelling]
                return source if _lacks(arguments, position) else None
        package, method = name.partition(".")[0], name.rpartition(".")[2]
        if package in rules.READ_WORDS_AS_TIMES and rules.TAKES_A_TIME.fullmatch(method):
            given = joined(arguments.every)
            for word in sorted(rules.TIME_WORDS):
                if Constant(word) in given.join(self.heap.elements(given)).things:
                    return Source(rules.CLOCK, f'{package}.{method}("{word}")')
        return self._more.get(name) or self._shared(name, arguments)

    def _shared(self, name: str, arguments: Arguments) -> Source | None:
        if rules.SEEDS_ALL.fullmatch(name):
            self._seed(rules.GENERATORS)
        elif shared := rules.SHARED_DRAW.fullmatch(name):
            generator, function = shared["generator"] or "torch", name.rpartition(".")[2]
            if function in ("seed", "manual_seed") and _lacks(arguments, 0):
                self.heap.escape(frozenset({Source(rules.RANDOM, name)}))
            elif function in ("seed", "manual_seed"):
                self.heap.escape(self.heap.depends(joined(arguments.every)))
                self._seed(frozenset({generator}))
            elif "generator" not in dict(arguments.named):
                self.drawn_unseeded |= {generator} - self.seeded
                return Source(rules.DRAW, generator)
        return None

    def _seed(self, generators: frozenset[str]) -> None:
        self.seeds_late |= (generators - self.seeds) & self.drawn_unseeded
        self.seeds |= generators
        self.seeded |= generators


def _lacks(arguments: Arguments, position: int) -> bool:
    if arguments.rest is not None:
        return False
    given = arguments.positional[position:] or [v for n, v in arguments.named if n not in rules.NO_TIME]
    return not given or given[0].things == NONE.things


def _appends(arguments: Arguments, *, position: int) -> bool:
    modes = [*arguments.positional[position : position + 1], *(v for n, v in arguments.named if n == "mode")]
    return any(mode.things and mode.things <= set(map(Constant, rules.APPENDING)) for mode in modes)
