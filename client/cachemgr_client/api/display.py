"""A dataset's graph and its first records, as text and as HTML."""

import html
import sys
from typing import Any

from cachemgr_client.declared import own_options
from cachemgr_client.graph.node import Node, in_order
from cachemgr_client.graph.step import function_name
from cachemgr_client.printable import printable

_CELL_CHARACTERS = 60


def graph_text(node: Node) -> str:
    return "<Dataset " + "; ".join(map(_assigned, _lines(node, "."))) + ">"


def graph_html(node: Node) -> str:
    text = "\n".join(_assigned(line) for line in _lines(node, "\n    ."))
    return f"<strong>Dataset</strong> (not run yet)<pre>{html.escape(text)}</pre>"


def _assigned(line: tuple[str, str]) -> str:
    return f"{line[0]} = {line[1]}" if line[0] else line[1]


def _lines(output: Node, dot: str) -> list[tuple[str, str]]:
    """The graph as a program: a named line for each dataset that is shared, joined or united."""
    nodes = [node for node in in_order([output]) if not node.kind.hidden]
    inputs = {node: [each.inputs[0] if each.kind.hidden else each for each in node.inputs] for node in nodes}
    uses = [each for node in nodes for each in inputs[node]]
    named = {each for node in nodes for at, each in enumerate(inputs[node]) if at or uses.count(each) > 1}
    texts: dict[Node, str] = {}
    lines: list[tuple[str, str]] = []
    for node in nodes:
        arguments = [texts[each] for each in inputs[node][1:]]
        if name := own_options(node.function).name or function_name(node.function):
            arguments.append(name)
        call = f"{node.kind.name}({', '.join(arguments)})"
        if node.source:
            texts[node] = repr(node.source)
        else:
            texts[node] = texts[inputs[node][0]] + ("" if node.kind.part_of else dot + call)
        if node in named:
            lines.append((f"d{len(lines) + 1}", texts[node]))
            texts[node] = lines[-1][0]
    return [*lines, ("", texts[output])]


def show_table(records: list[Any]) -> None:
    from cachemgr_client.outputs.rows import Rows

    rows = [row for record in records for row in Rows().of([record])]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = [list(map(_cell, names)), *([_cell(row.get(name, "")) for name in names] for row in rows)]
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        from IPython.display import display

        display({"text/html": _html(table), "text/plain": _text(table)}, raw=True)  # type: ignore[no-untyped-call]
    else:
        print(_text(table))


def _cell(value: Any) -> str:
    text = printable(str(value))
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 3] + "..."


def _text(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return "\n".join(lines) if table[1:] else "(no records)"


def _html(table: list[list[str]]) -> str:
    rows = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(table)], table, strict=False)
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
