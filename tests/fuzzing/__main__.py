"""The long fuzzing run: nice python -m tests.fuzzing [--seconds 10] [--samples FOLDER...] [TARGET...]

Each fault is printed once, with the file that shows it. The exit status is 1 if there was any.
"""

import argparse
import fnmatch
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from tests.fuzzing.damage import damaged, stretcher
from tests.fuzzing.trial import attempt, growth_fault

_MEMORY_BYTES = 4 << 30
_STRETCHED_BYTES = 40_000


def fuzz(name, target, folder, options):
    faults, count, began = {}, 0, time.process_time()
    while time.process_time() - began < options.seconds:
        count += 1
        random = Random(f"{options.seed} {name} {count}")
        if count % 5:
            fault, _ = attempt(target, folder, data := damaged(random, target.seeds))
        else:
            of_size = stretcher(random, target.seeds)
            fault, data = growth_fault(target, folder, of_size, _STRETCHED_BYTES), of_size(_STRETCHED_BYTES)
        if fault and faults.setdefault(fault.partition(": ")[0], count) == count:
            (kept := folder.with_name(f"{name}.{count}")).write_bytes(data)
            print(f"{name}: {fault}\n  {kept}", flush=True)
    print(f"{name}: {count} files, {len(faults)} faults", flush=True)
    return bool(faults)


def in_a_child(name, target, folder, options):
    """Native code may crash. The file that it was reading then stays in the target's folder."""
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
        sys.exit(fuzz(name, target, folder, options))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"{name}: ended by signal {-status}\n  {folder / target.file}", flush=True)
    return bool(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["*"], help="names, which may hold *")
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time for each target")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--samples", type=Path, nargs="+", default=[], help="folders of real files, as seeds")
    options, top = parser.parse_args(), Path(tempfile.mkdtemp(prefix="ranon-fuzzing-"))
    os.environ.update(RANON_HOME=str(top / "home"), ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    from tests.fuzzing.targets import add_samples, all_targets

    targets = all_targets(top)
    files = sorted(file for folder in options.samples for file in folder.glob("*") if file.is_file())
    print(
        f"{add_samples(targets, (file for file in files if file.suffix != '.md'))} samples join the seeds",
        flush=True,
    )
    names = [name for name in targets if any(fnmatch.fnmatch(name, wanted) for wanted in options.targets)]
    if not names:
        parser.error(f"choose from {', '.join(targets)}")
    # Children share what a first reading imports.
    for name in names:
        attempt(targets[name], top / name, targets[name].seeds[0])
    faulty = [name for name in names if in_a_child(name, targets[name], top / name, options)]
    sys.exit(f"Faults in {', '.join(faulty)}" if faulty else 0)


if __name__ == "__main__":
    main()
