"""What a script has set for its process. A fork inherits it, and other workers are sent it."""

import logging
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from cachemgr_client.side_inputs.ambient.travel import LibraryState


class Arithmetic:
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
    def __init__(self) -> None:
        self.arithmetic = Arithmetic()
        self._libraries = LibraryState()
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
        self._libraries.adopt()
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
