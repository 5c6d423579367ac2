"""Runs a tiny kernel for the doctor. This file's text is given to the project's Python with -c.

Arguments: the number of GPUs (0: use the CPU), then the seconds for the import and for each later step.
It announces each step before taking it, so that a crash or a hang can be traced to its step.
"""

import faulthandler
import json
import sys

MARK = "gpulane-probe: "
LENGTH = 1024


def say(**facts: object) -> None:
    print(f"\n{MARK}{json.dumps(facts)}", flush=True)


def begin(step: str, seconds: float) -> None:
    say(step=step)
    faulthandler.dump_traceback_later(seconds, exit=True)


def probe(gpus: int, import_seconds: float, step_seconds: float) -> None:
    begin("import", import_seconds)
    import torch

    say(torch=str(torch.__version__), cuda=torch.version.cuda, hip=torch.version.hip)
    if gpus:
        begin("init", step_seconds)
        torch.cuda.init()  # type: ignore[no-untyped-call, unused-ignore]
        say(devices=torch.cuda.device_count(), archs=torch.cuda.get_arch_list())
    for number, device in enumerate([f"cuda:{index}" for index in range(gpus)] or ["cpu"]):
        begin("kernel", step_seconds)
        if (torch.arange(LENGTH, device=device) * 3).tolist() != list(range(0, 3 * LENGTH, 3)):
            raise ArithmeticError("the kernel's result is wrong")
        say(passed=number + 1)
    begin("done", step_seconds)


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # in PyTorch's own checkout, ./torch is not the installed one
    try:
        probe(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
    except Exception as error:
        say(error=f"{type(error).__name__}: {error}"[:2000])
        sys.exit(1)
