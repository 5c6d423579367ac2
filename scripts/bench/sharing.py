#!/usr/bin/env python
"""Runs seeded mixes of GPU memory sizes on a stand-in host: cold and warm under `auto`, and on one worker."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.runs import run
from support.sharing import LEASED, mix, shared_host


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--files", type=int, default=12)
    parser.add_argument("--longest", type=float, default=4.0, help="seconds that a file holds its memory")
    options, differences = parser.parse_args(), 0
    for seed in range(options.seeds):
        files, expected = mix(seed, options.files, options.longest)
        with tempfile.TemporaryDirectory() as folder:
            host = shared_host(Path(folder, "host"), cores=2)
            if seed % 3 == 2:
                host.hide_processes()
            env, cells = {**host.env, "GPULANE_LOCK_DIR": f"{folder}/locks"}, []
            config, paths = ({"gpulane.toml": LEASED}, []) if seed % 2 else ({}, ["tests"])
            for name, args in (("cold", []), ("warm", []), ("one worker", ["--workers", "1"])):
                began = time.monotonic()
                result = run(Path(folder, "project"), files | config, *paths, *args, env=env)
                differences += result.outcomes != expected
                clashes = result.done.stderr.count("beside other files")
                verdict = "" if result.outcomes == expected else ", DIFFERENT"
                cells.append(f"{name} {time.monotonic() - began:.1f} s, {clashes} clashes{verdict}")
        print(f"seed {seed}: {'; '.join(cells)}", flush=True)
    print(f"{differences} runs differ")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
