"""A script with threads has its workers spawned, and they behave as forks would."""


def test_spawned_workers_have_what_the_script_set_for_its_process(project):
    project.write("text.txt", "".join(f"{n}\n" for n in range(8)))
    project.write_job("""
        import decimal, logging, sys, threading, time, warnings
        import numpy

        threading.Thread(target=threading.Event().wait, daemon=True).start()
        logging.basicConfig(level=logging.INFO, format="<<%(message)s>>")
        warnings.simplefilter("ignore", UserWarning)
        numpy.seterr(divide="raise")
        decimal.getcontext().prec = 3
        sys.setrecursionlimit(4000)
        DRIVER = os.getpid()

        def depth(n):
            return n and 1 + depth(n - 1)

        def work(line):
            time.sleep(0.4 if os.getpid() == DRIVER else 0)
            logging.getLogger("job").info("%s", "logged")
            warnings.warn("unwanted")
            return os.getpid() == DRIVER, str(1 / decimal.Decimal(3)), depth(2000), numpy.geterr()["divide"]

        show(sorted(set(cm.read_text("text.txt", split_size=2).map(work))))
    """)

    finished = project.run(workers=2)

    assert finished.result[0][0] is False
    assert {result[1:] for result in finished.result} == {("0.333", 2000, "raise")}
    assert finished.stderr == "<<logged>>\n" * 8


def test_a_step_that_uses_what_spawned_workers_cannot_be_given_runs_in_the_script(project):
    project.write("text.txt", "".join(f"{n}\n" for n in range(4)))
    project.write_job("""
        import mimetypes, threading
        from cachemgr_client.limits import Limits

        threading.Thread(target=threading.Event().wait, daemon=True).start()
        cm.configure(limits=Limits(always_pools=True))
        mimetypes.add_type("text/ours", ".ours")
        lines = cm.read_text("text.txt", split_size=2)
        types = lines.map(lambda line: mimetypes.guess_type(f"{line}.ours")[0]).collect()
        show([types, lines.map(lambda line: hash(line)).collect() == list(map(hash, "0123"))])
    """)

    finished = project.run(workers=2, policy="off", env={"PYTHONHASHSEED": "random"})

    assert finished.result == [["text/ours"] * 4, True]
