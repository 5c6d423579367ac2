"""A stand-in GPU host under `workers = "auto"`, and seeded suites that contend for its memory."""

import random
from pathlib import Path

from support.gpus import MEMORY_MIB, NvidiaHost

LEASED = 'version = 1\n[target.h100]\n[suite.all]\npaths = ["tests"]\n'
SIZES = (500, 2000, 8000, 30_000, 50_000, 80_000, MEMORY_MIB + 1)  # the last fails even alone


def shared_host(root, gpus=1, cores=1):
    """Its control group has `cores`, so that the machine's own do not count."""
    host = NvidiaHost(root, gpus)
    host.write("sys/fs/cgroup/cpu.max", f"{cores}00000 100000\n")
    host.write("python/gpu.py", Path(__file__).with_name("modelled_gpu.py").read_text())
    host.env |= {
        "GPULANE_MAX_WORKERS": "",
        "GPULANE_CACHE_DIR": str(root / "cache"),
        "MODELLED_GPU": str(root / "ledger"),
    }
    return host


def mix(seed, files, longest):
    """Returns a suite, and the outcomes that it has with one worker. Files take up to `longest` seconds."""
    rng, suite, outcomes = random.Random(seed), {}, {}
    for number in range(files):
        size, skips, fails = rng.choice(SIZES), rng.random() < 0.3, rng.random() < 0.15
        suite[f"tests/test_{number}.py"] = f"""
            import time, gpu, pytest
            def test_before_{number}(): assert {not fails}
            def test_holds_{number}():
                if {skips} and gpu.free() < {size}:
                    pytest.skip("Insufficient cuda memory")
                gpu.allocate({size})
                time.sleep({rng.uniform(longest / 2, longest):.2f})
            def test_after_{number}(): pass
        """
        outcomes[f"test_before_{number}"] = "failure" if fails else "passed"
        outcomes[f"test_holds_{number}"] = ("passed", "skipped" if skips else "failure")[size > MEMORY_MIB]
        outcomes[f"test_after_{number}"] = "passed"
    return suite, outcomes
