"""What a script has set for its process. A fork inherits it, and other workers are sent it."""

import logging
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from cachemgr_client.data.errors import OtherSettingError
from cachemgr_client.fingerprint import digest_value
from cachemgr_client.fingerprint.ambient import settings_used
from cachemgr_client.graph.step import Step
from cachemgr_client.side_inputs.ambient.travel import HASH_SEED, LibraryState
from cachemgr_client.worker.context import WorkerContext
from cachemgr_client.worker.step import StepSetup


class ScriptSettings:
    """What a step's answer may depend on. A worker takes on what it safely can, and runs no step that
    uses the rest.
    """

    def __init__(self, driver: WorkerContext) -> None:
        setups = [setup for setup in driver.setups if setup.step.function is not None]
        self._arithmetic = _Arithmetic()
        self._libraries = LibraryState(name for setup in setups for name in setup.facts.settings_used)
        self._in_keys = {setup.step.id: _in_key(setup.step) for setup in setups}

    @contextmanager
    def lent(self, *, alone: bool) -> Iterator[set[str]]:
        """Gives the settings that are not as in the script. A process that is `alone` runs no other task."""
        with self._arithmetic.applied(), self._libraries.lent(alone=alone) as unlike:
            yield unlike

    def vetting(self, setup: StepSetup, unlike: set[str]) -> Callable[[], None]:
        """The caller keeps `unlike` up to date."""
        scripts = self._in_keys[setup.step.id]
        own = _in_key(setup.step) if setup.differs else scripts
        return partial(_vet, setup, unlike, {name for name in scripts if scripts[name] != own.get(name)})


def _in_key(step: Step) -> dict[str, str]:
    """The settings that are part of its fingerprint, such as the time zone."""
    from cachemgr_client.side_inputs.scan.reach import reach_of  # forks have no need of it

    reach = reach_of(step.function)
    return {name: digest_value(read()) for name, read in settings_used(reach.words, reach.libraries)}


def _vet(setup: StepSetup, unlike: set[str], unlike_in_key: set[str]) -> None:
    """The facts show some settings before the first call, and gain the others as calls read them."""
    from cachemgr_client.side_inputs.scan.rules import HASH_OF_TEXT

    names = unlike_in_key | (unlike & setup.facts.settings_used)
    if HASH_SEED in unlike and HASH_OF_TEXT.name in setup.facts.untracked:
        names.add(HASH_SEED)
    if names:
        raise OtherSettingError(
            f"{setup.step.label} uses {min(names)}, which is not the same on the workers as here. Set it"
            " there too. Workers of one thread are lent the options of libraries"
        )


class _Arithmetic:
    """These belong to a thread, so a cluster's shared workers can take them on for one task."""

    def __init__(self) -> None:
        decimal, numpy = sys.modules.get("decimal"), sys.modules.get("numpy")
        self._decimal_context = decimal and decimal.getcontext().copy()
        # The modes "call" and "log" need an object that stays behind.
        errors = numpy.geterr() if numpy else {}
        self._numpy_errors = {kind: mode for kind, mode in errors.items() if mode not in ("call", "log")}

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._decimal_context:
                import decimal

                stack.enter_context(decimal.localcontext(self._decimal_context))
            if numpy := sys.modules.get("numpy"):
                stack.enter_context(numpy.errstate(**self._numpy_errors))
            yield


class ProcessState:
    """For workers that serve one run only."""

    def __init__(self, driver: WorkerContext) -> None:
        self.settings = ScriptSettings(driver)
        self._recursion_limit = sys.getrecursionlimit()
        # Another category would make each worker import its package.
        self._warning_filters = [each for each in warnings.filters if each[2].__module__ == "builtins"]
        named = logging.root.manager.loggerDict.copy().values()
        loggers = [logging.root, *(each for each in named if isinstance(each, logging.Logger))]
        self._log_levels = {logger.name: logger.level for logger in loggers if logger.level}
        self._log_levels["root"] = logging.root.level
        self._logs_disabled = logging.root.manager.disable
        self._logs = any(type(each) is not logging.NullHandler for log in loggers for each in log.handlers)

    def adopt(self) -> None:
        sys.setrecursionlimit(self._recursion_limit)
        filters: Any = warnings.filters
        others = [each for each in filters if each[2].__module__ != "builtins"]
        warnings.resetwarnings()
        filters += [*others, *self._warning_filters]
        logging.disable(self._logs_disabled)
        for name, level in self._log_levels.items():
            logging.getLogger(name).setLevel(level)
        if self._logs:
            logging.root.addHandler(_Keeper())


_kept: list[bytes] = []


class _Keeper(logging.Handler):
    """Handlers cannot travel, so the records go to the driver's."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # which leaves the message and any traceback in it as text
            as_text = {"msg": record.message, "args": None, "exc_info": None}
            _kept.append(pickle.dumps(logging.makeLogRecord(vars(record) | as_text)))
        except Exception:
            self.handleError(record)


def take_log_records() -> list[bytes]:
    return [_kept.pop() for _ in range(len(_kept))][::-1]


def handle_log_records(records: list[bytes]) -> None:
    for data in records:
        with suppress(Exception):  # a log line never fails a job
            record = pickle.loads(data)
            logging.getLogger(record.name).handle(record)
