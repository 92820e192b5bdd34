"""Rows that a test edits, in a file that a job reads."""

import json

import cachemgr_client as cm


class Table:
    """A JSON Lines file. `rows` is what it holds."""

    def __init__(self, path, rows, **options):
        self.path, self._options = path, options
        self.write(rows)

    def write(self, rows):
        self.rows = list(rows)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("".join(json.dumps(row) + "\n" for row in self.rows), encoding="utf-8")

    def append(self, rows):
        self.write([*self.rows, *rows])

    def change(self, positions, **fields):
        self.write(row | fields if at in positions else row for at, row in enumerate(self.rows))

    def read(self, **options):
        return cm.read_jsonl(self.path, **self._options | options)


def reviews_rows(stop, start=0):
    return [
        {"id": n, "sku": n % 150, "stars": n % 10, "text": f"review {n * n:x}"} for n in range(start, stop)
    ]


def shout(row):
    return row["text"].upper()


def step_named(account, name):
    """Of a report or a plan, which must name it once."""
    (step,) = [step for step in account.steps if step.name == name]
    return step
