"""`python -m verisweep.jobs RULE ...`: the one call that each rule makes."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from verikernels.errors import BackendError, InputError
from verisweep.store.files import StoreError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m verisweep.jobs")
    rules = parser.add_subparsers(dest="rule", required=True)
    planned = {rule: rules.add_parser(rule) for rule in ("generate", "solve", "verify", "collect")}
    for rule in planned.values():
        rule.add_argument("--plan", type=Path, required=True)
        rule.add_argument("--threads", default="1")
    for name in ("solve", "verify"):
        planned[name].add_argument("--shard", required=True)
    planned["generate"].add_argument("--study", type=Path, required=True)
    planned["generate"].add_argument("--backend", required=True)
    planned["generate"].add_argument("--workflow-hash", default="")
    planned["generate"].add_argument("--recompute", action="append", default=[])
    conclude = rules.add_parser("conclude")
    conclude.add_argument("--passed", type=Path, required=True)
    conclude.add_argument("results", type=Path, nargs="+")

    arguments = vars(parser.parse_args())
    # Numba reads this once, when it is imported.
    os.environ["NUMBA_NUM_THREADS"] = arguments.pop("threads", "1")
    rule_name = arguments.pop("rule")
    try:
        importlib.import_module(f"verisweep.jobs.{rule_name}").run(**arguments)
    except (InputError, BackendError, StoreError, OSError) as error:
        sys.exit(f"{rule_name}: {error}")


if __name__ == "__main__":
    main()
