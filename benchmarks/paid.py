"""Slow calls through the `openai` client to a mock on loopback, against a hand-written `asyncio.gather`."""

import argparse
import sys
import tempfile
from pathlib import Path

from processes import Figures, agree, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from paid_service import PaidService

SCRIPT = Path(__file__).parent / "contenders" / "paid_calls.py"
CONTENDERS = ["asyncio.gather", "async def", "def"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--latency", type=float, default=0.2, help="of a call, in seconds")
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    options, figures, answers = parser.parse_args(), Figures(), []
    with tempfile.TemporaryDirectory(prefix="cachemgr-bench-") as name, PaidService(Path(name)) as service:
        path = Path(name, "texts.txt")
        path.write_text("".join(f"text {n}\n" for n in range(options.calls)))
        for contender in CONTENDERS * options.rounds:
            account, cache = service.new_account(), Path(tempfile.mkdtemp(dir=name))
            account.behave(latency=options.latency)
            finished = timed(SCRIPT, contender, path, account.url, options.concurrency, cache=cache)
            answers.append(finished.output)
            agree(contender, (finished.output, account.charges().total()), (answers[0], options.calls))
            figures.add(contender, finished.seconds)
            figures.add(f"{contender}, most in flight", account.most_in_flight())
    figures.print(f"{options.calls:,} calls of {options.latency} s, {options.concurrency} at once, seconds")
    for contender in CONTENDERS[1:]:
        figures.compare(contender, "asyncio.gather", most=1.15)


if __name__ == "__main__":
    main()
