"""Runs scripts in forks of an interpreter that has imported cachemgr, at a tenth of a new one's cost.

Each line of standard input is a request, and is answered by the script's exit status.
"""

import gc
import json
import os
import signal
import sys
import threading
import time
import types

# A fingerprint follows a patch of `time.time`, but does not look into a lock.
CLOCK = threading.Condition()
CLOCK.later = 0.0
time.time = lambda now=time.time: now() + CLOCK.later

import cachemgr_client.api.dataset  # noqa: E402
import cachemgr_client.cli  # noqa: E402
import cachemgr_client.engines.local.process  # noqa: E402
import cachemgr_client.scheduler.start  # noqa: E402
from cachemgr_client.limits import Limits  # noqa: E402


def become(request):
    signal.alarm(150)
    CLOCK.later = request["later"]
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    for stream, name in ((0, os.devnull), (1, request["stdout"]), (2, request["stderr"])):
        os.dup2(os.open(name, os.O_RDWR | os.O_APPEND | os.O_CREAT), stream)
    # Test jobs are too short to be worth a pool.
    never, always = Limits(fork_seconds=1e9, spawn_seconds=1e9), Limits(always_pools=True)
    cachemgr_client.configure(limits={"driver": never, "either": Limits()}.get(request["place"], always))
    if request["place"] == "loky":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    sys.argv = request["arguments"]
    if sys.argv[0] == "cachemgr":
        return cachemgr_client.cli.main()
    script = os.path.abspath(sys.argv[0])
    sys.path[:1] = [os.path.dirname(script), *filter(None, [os.environ.get("PYTHONPATH")])]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script, encoding="utf-8") as file:
        code = compile(file.read(), script, "exec")
    exec(code, vars(main))


def serve():
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return become(json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


serve()
