"""What native code has done for one observer, until it is entered in the observer's books."""

from collections import deque
from dataclasses import field
from typing import NamedTuple

from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.side_inputs.findings import Loaded
from cachemgr_client.side_inputs.native.library import Event
from cachemgr_client.side_inputs.watch import Watch


class Share(NamedTuple):
    """How an event counts for an observer."""

    in_doubt: bool
    """It may as well be that of another call which is running at the same time."""
    accepted: bool
    """An inner observer has accepted what is untracked."""


class Command(NamedTuple):
    """A child that Python is about to start."""

    program: str
    text: str
    is_quiet: bool


@quick_dataclass(eq=False)
class Family:
    """A child process and its descendants."""

    command: Command
    shares: "dict[Trace, Share]"
    unconfirmed: list[str] = field(default_factory=list)
    """Programs that were started, and have not reported."""
    processes: set[int] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    """What they read, which may be scripts."""
    varying: list[Event] = field(default_factory=list)
    """Their requests for the time or for random bytes."""


class Trace:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.inbox: deque[tuple[Event, Share]] = deque()
        self.is_dirty = False
        """There is something to settle when the record ends."""
        self.enclosing: tuple[Watch, ...] = ()
        self.expected: list[Command] = []
        self.families: dict[Family, list[Loaded]] = {}
        """With the memos that were loading while each ran."""
        self.has_started_children = False
        self.has_connected = False
        self.postponed: list[str] = []
        """What is untracked, and has not been announced yet."""
        self.examined: dict[str, tuple[Event, Share, list[Loaded]]] = {}
        """Paths that were only looked at, which matters unless they are opened later in the record."""
        self.opened: set[str] = set()
        self.listed: set[str] = set()
        self.misses: list[int] = []
        """Those of each memo when its reads were last told apart."""
        self.running: list[Loaded] = []
        """The memos that were loading then."""
