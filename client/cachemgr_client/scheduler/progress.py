"""A progress bar, which appears once a run has lasted long enough to want one."""

import sys

from cachemgr_client.graph.stages import Feed
from cachemgr_client.planning.phases import Phases
from cachemgr_client.printable import printable
from cachemgr_client.settings import Settings
from cachemgr_estimator.calibration import remaining_seconds
from cachemgr_estimator.units import format_duration

_DELAY_SECONDS = 0.5
_BAR_WIDTH = 30


class Progress:
    def __init__(self, settings: Settings, name: str, phases: Phases) -> None:
        self._name = name
        self._phases = phases
        self._redraw_seconds = settings.limits.redraw_seconds
        chosen = settings.progress
        self._wanted = chosen if chosen is not None else _is_notebook() or _is_terminal()
        self._next_draw = 0.0 if chosen else _DELAY_SECONDS
        self._bar: _TerminalBar | _NotebookBar | None = None
        self._what = "splits"
        self._count = self._finished = 0
        self._total = self._done = 0.0
        self._answering = False
        self.predicted_seconds: float | None = None

    def expect(self, seconds: float, feed: Feed) -> None:
        """One more leaf is to be done."""
        if self._finished == self._count:
            self._what, self._count, self._finished = "splits" if feed.source else "parts", 0, 0
        self._count, self._total = self._count + 1, self._total + seconds

    def advance(self, seconds: float) -> None:
        self._finished, self._done = self._finished + 1, self._done + seconds
        self.show_leaves()

    def show_leaves(self) -> None:
        if self._count and not self._answering and self._is_due(self.predicted_seconds):
            share = min(1.0, self._done / self._total)
            left = remaining_seconds(self.predicted_seconds, share, self._phases.elapsed)
            self._draw(share, f"{self._finished}/{self._count} {self._what}", left)

    def rows(
        self, label: str, done: int, reused: int, failed: int, total: int, seconds: float | None
    ) -> None:
        """A costly step is being answered, which is then most of what there is to wait for."""
        self._answering = done + reused < total
        if self._is_due(seconds):
            note = f"{printable(label)}: {done:,} done, {reused:,} reused, {failed:,} failed of {total:,}"
            self._draw(min(1.0, (done + reused) / max(total, 1)), note, seconds)

    def _is_due(self, seconds_left: float | None) -> bool:
        if not self._wanted:
            return False
        # The first task may be long in coming.
        early = self._bar is None and (seconds_left or 0.0) > 4 * _DELAY_SECONDS
        return early or self._phases.elapsed >= self._next_draw

    def _draw(self, share: float, note: str, seconds_left: float | None) -> None:
        self._next_draw = self._phases.elapsed + self._redraw_seconds
        if self._bar is None:
            self._bar = (_NotebookBar if _is_notebook() else _TerminalBar)(printable(self._name))
        self._bar.show(
            share, note if seconds_left is None else f"{note}, about {format_duration(seconds_left)} left"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class _TerminalBar:
    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        title, note = (TextColumn(f"{{task.fields[{field}]}}", markup=False) for field in ("name", "note"))
        # No refresh thread, so that the run can still fork; and standard output stays the job's.
        self._progress = Progress(
            *(title, BarColumn(), note),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", total=1.0, name=name, note="")
        self._progress.start()

    def show(self, share: float, note: str) -> None:
        self._progress.update(self._task, completed=share, note=note, refresh=True)

    def close(self) -> None:
        self._progress.stop()


class _NotebookBar:
    """A line of text that is rewritten. rich's bar would need ipywidgets."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._line = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, share: float, note: str) -> None:
        bar = ("█" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "░")
        self._line.update({"text/plain": f"{self._name} {bar} {note}"}, raw=True)

    def close(self) -> None:
        self._line.update({"text/plain": ""}, raw=True)


def _is_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _is_terminal() -> bool:
    return sys.stderr is not None and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
