import csv
import json
import re
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd

from paid_service import answer

EXAMPLES = Path(__file__).parents[2] / "examples"
PARAGRAPHS = ["The cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose in March."]


def computed(report, step):
    """By the printed report, which leaves out a count of nothing."""
    (line,) = [line for line in report.splitlines() if re.match(rf" +{step} +[\d,]+ (computed|reused)", line)]
    return sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) computed", line))


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_an_edited_paragraph_costs_one_embedding_and_one_call(project, account):
    def run():
        env = {"OPENAI_BASE_URL": account.url, "OPENAI_API_KEY": "sk-first"}
        finished = project.run(EXAMPLES / "label_documents.py", "docs", "out.jsonl", env=env)
        assert finished.warnings == []
        rows = list(map(json.loads, (project.folder / "out.jsonl").read_text().splitlines()))
        return rows, sum(map(int, re.findall(r"^embedding (\d+)$", finished.stderr, re.M)))

    project.write("docs/a.md", "\n\n".join(PARAGRAPHS))
    project.write("docs/b.md", "".join(f"Step {n} of\nthe recipe.\n\n" for n in range(5)))

    rows, embedded = run()

    cat, kitten, rates = (np.array(row["vector"]) for row in rows[:3])
    assert (len(rows), embedded, account.charges().total(), len(cat)) == (8, 8, 8, 384)
    assert cat @ kitten > 0.5 > 0.2 > cat @ rates

    project.edit("docs/a.md", "rose", "fell")
    edited, embedded = run()

    assert (embedded, account.charges().total()) == (1, 9)
    assert edited[2]["label"] == answer("Give the topic of this", "Interest rates fell in March.")
    assert edited[:2] + edited[3:] == rows[:2] + rows[3:]


def test_three_reports_share_one_parse_and_a_new_day_parses_only_its_lines(project):
    def write_day(day, *requests):
        line = '192.0.2.{} - - [{:02}/May/2015:{}:00 +0000] "GET {} HTTP/1.1" {} {} "-" "curl"\n'
        project.write(f"logs/{day}.log", "".join(line.format(who, day, *rest) for who, *rest in requests))

    write_day(1, (1, "10:00", "/", 200, 5), (1, "10:10", "/x", 404, "-"), (1, "12:00", "/", 200, 5))
    project.append("logs/1.log", "cut short\n")
    cold = project.run(EXAMPLES / "log_reports.py", "out", "logs")
    write_day(2, (2, "09:00", "/y", 500, 7), (2, "09:01", "/y", 500, 7))

    later = project.run(EXAMPLES / "log_reports.py", "out", "logs")

    out = project.folder / "out"
    assert rows_of(out / "bytes.csv") == [["day", "bytes"], ["2015-05-01", "10"], ["2015-05-02", "14"]]
    assert rows_of(out / "errors.csv") == [["path", "errors"], ["/y", "2"], ["/x", "1"]]
    assert sorted(rows_of(out / "sessions.csv")[1:]) == [
        ["2015-05-01", "192.0.2.1", "2"],
        ["2015-05-02", "192.0.2.2", "1"],
    ]
    assert (computed(cold.stderr, "parse"), computed(later.stderr, "parse")) == (4, 2)


def test_orders_meet_their_customers_and_only_a_changed_day_is_written_again(project):
    def run(*countries):
        customers = pd.DataFrame({"customer": [7, 8], "country": countries, "name": ["a", "b"]})
        customers.to_parquet(project.folder / "customers.parquet")
        finished = project.run(EXAMPLES / "orders.py", "orders/*.csv", "customers.parquet", "out")
        written = sorted((project.folder / "out").glob("day=*/*.parquet"))
        return finished.stdout.splitlines(), [path.stat().st_mtime_ns for path in written]

    project.write("orders/1.csv", "order,day,customer,amount\n1,2024-05-01,7,0.10\n2,2024-05-01,7,0.20\n")
    project.write("orders/2.csv", "order,day,customer,amount\n3,2024-05-02,8,5.00\n4,2024-05-02,9,1.50\n")

    totals, times = run("Norway", "Peru")
    later_totals, later_times = run("Norway", "Chile")

    assert totals == ["Norway 0.30", "Peru 5.00", "unknown 1.50"]
    assert later_totals == ["Chile 5.00", "Norway 0.30", "unknown 1.50"]
    assert [before == after for before, after in zip(times, later_times, strict=True)] == [True, False]


def test_the_notebook_runs_and_pays_for_each_row_once(project):
    notebook = nbformat.read(EXAMPLES / "explore.ipynb", as_version=4)

    nbclient.execute(notebook, cwd=str(project.folder), kernel_name="python3")

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    results = [output.data["text/plain"] for output in outputs if output.output_type == "execute_result"]
    peek, full, appended = (computed(results[at], "mood") for at in (1, 3, 4))
    assert "[('happy', 200), ('neutral', 100), ('unhappy', 100)]" in printed
    assert "Warning" not in printed
    assert (peek, appended) == (20, 1)
    assert 300 < full < 380
    assert rows_of(project.folder / "labelled.csv")[-1] == ["400", "5", "a good surprise", "happy"]
