"""`python -m verisweep.jobs RULE ...`: the one call that each rule makes."""

import argparse
import gc
import importlib
import os
import sys
from pathlib import Path

from verikernels.errors import BackendError, InputError
from verisweep.engine.workers.processes import DeathError, end_children, exit_with
from verisweep.store.files import StoreError

_MODULES = {
    "probe": "verisweep.engine.probing",
    "solve": "verisweep.engine.solving",
    "verify": "verisweep.engine.audit",
    "gather": "verisweep.engine.collect.gather",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m verisweep.jobs")
    parser.add_argument("--run-pid", type=int, help="the run's process, if it is on this machine")
    rules = parser.add_subparsers(dest="rule", required=True)
    planned = {rule: rules.add_parser(rule) for rule in ("probe", "generate", "solve", "verify", "gather")}
    for rule in planned.values():
        rule.add_argument("--plan", type=Path, required=True)
    for name in ("solve", "verify"):
        planned[name].add_argument("--shard", required=True)
    for name in ("probe", "solve", "verify"):
        planned[name].add_argument("--threads", type=int, default=1)
    rules.add_parser("report").add_argument("results", type=Path)
    conclude = rules.add_parser("conclude")
    conclude.add_argument("--passed", type=Path, required=True)
    conclude.add_argument("results", type=Path, nargs="+")

    arguments = vars(parser.parse_args())
    if run_pid := arguments.pop("run_pid"):
        exit_with(run_pid)
    # Numba reads this once, when it is imported.
    os.environ["NUMBA_NUM_THREADS"] = str(arguments.get("threads", 1))
    rule_name = arguments.pop("rule")
    if "plan" in arguments:
        # A user's code runs in another folder.
        arguments["plan"] = arguments["plan"].absolute()
    try:
        importlib.import_module(_MODULES.get(rule_name, f"verisweep.jobs.{rule_name}")).run(**arguments)
    except (InputError, BackendError, StoreError, OSError, DeathError) as error:
        print(end="", flush=True)
        print(f"{rule_name}: {error}", file=sys.stderr, flush=True)
        end_children()
        # HDF5 would try again to close a file that it could not write, and crash.
        os._exit(1)
    finally:
        end_children()
    # Python's last search for garbage would take up to a tenth of a short job's time.
    gc.freeze()


if __name__ == "__main__":
    main()
