"""Stands in for a GPU build of torch, as far as the doctor's kernel goes. `support.gpus` installs it.

FAKE_TORCH is JSON: {"import": error, "cuda": version, "count": devices, "init": error, "archs": [...],
"kernel": {entry of the visibility variable: an error, "hang", "abort" or "wrong"}}.
"""

import faulthandler
import json
import os
import time
from types import SimpleNamespace

_script = json.loads(os.environ.get("FAKE_TORCH", "{}"))
if "import" in _script:
    raise ImportError(_script["import"])

__version__ = "2.99.0"
_amd = "ROCR_VISIBLE_DEVICES" in os.environ
version = SimpleNamespace(cuda=_script.get("cuda", None if _amd else "12.8"), hip="7.1" if _amd else None)


_alarms, _set_alarm = [], faulthandler.dump_traceback_later


def _note_alarm(seconds, **options):
    _alarms.append(options)
    _set_alarm(seconds, **options)


faulthandler.dump_traceback_later = _note_alarm


def _visible():
    value = os.environ.get("ROCR_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return [entry for entry in value.split(",") if entry]


def _init():
    if "init" in _script:
        raise RuntimeError(_script["init"])


cuda = SimpleNamespace(
    init=_init,
    device_count=lambda: _script.get("count", len(_visible())),
    get_arch_list=lambda: _script.get("archs", ["sm_90", "sm_100"]),
)


class Tensor(list):
    def __mul__(self, factor):
        return Tensor(value * factor for value in self)

    def tolist(self):
        return list(self)


def arange(count, device):
    entry = "cpu" if device == "cpu" else _visible()[int(device.partition(":")[2])]
    fault = _script.get("kernel", {}).get(entry)
    if fault == "hang":
        if _alarms:  # the limit that the caller set for this step ends now
            _set_alarm(0.01, **_alarms[-1])
        time.sleep(600)
    if fault == "abort":
        os.abort()
    if fault == "wrong":
        return Tensor([0] * count)
    if fault:
        raise RuntimeError(fault)
    return Tensor(range(count))
