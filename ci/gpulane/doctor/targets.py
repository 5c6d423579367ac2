"""Makes the checks of `gpulane doctor` for each target: its GPUs, and the runtime of its tests."""

import threading
from collections import defaultdict
from contextlib import ExitStack
from functools import partial

from gpulane.doctor.checks import Check, CheckResult, host_finding, warning
from gpulane.doctor.runtime import RuntimeCheck, runtime_seconds
from gpulane.doctor.scope import Scope
from gpulane.gpus.discovery import check_timeout, in_background
from gpulane.gpus.leases import holder
from gpulane.gpus.leasing import lease_among
from gpulane.gpus.survey import GpuInventory, take_inventory
from gpulane.gpus.visibility import base_target, describe
from gpulane.model.findings import Finding, FindingError
from gpulane.model.gpus import Gpu
from gpulane.model.project import Target, Vendor

INVENTORY_SHARE = 6  # of the check timeout; discovery asks several questions


class TargetChecks:
    def __init__(self, scope: Scope, *, named: bool) -> None:
        """Starts GPU discovery. Unless `named`, targets for other GPUs are left out, as in a run."""
        self._scope, self._named = scope, named
        vendors = {_vendor(target) for target in scope.targets}
        self._inventories = {vendor: in_background(partial(take_inventory, vendor)) for vendor in vendors}
        # Targets that share GPUs take turns, or each would find them leased by the other.
        kinds: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._turns = {target.name: kinds[_kind(target)] for target in scope.targets}

    def checks(self) -> list[Check]:
        return [check for target in self._scope.targets for check in self._of_target(target)]

    def _of_target(self, target: Target) -> list[Check]:
        held = ExitStack()
        sharers = sum(turn is self._turns[target.name] for turn in self._turns.values())
        runtime = Check(
            name=f"target {target.name}",
            run=partial(self._check_runtime, target, held),
            seconds=INVENTORY_SHARE * check_timeout() + sharers * runtime_seconds(),
            serves=self._scope.job_ids([target.name]),
            held=held,
        )
        if _vendor(target) == "cpu":
            return [runtime]
        # A host with too few GPUs for one suite can still run the others.
        by_need = defaultdict(list)
        for job in self._scope.jobs:
            if job.target == target.name:
                by_need[job.gpus].append(job.id)
        counts = [
            Check(
                name=f"gpus {target.name} x{need}",
                run=partial(self._check_count, target, need),
                seconds=INVENTORY_SHARE * check_timeout(),
                hang_cause="gpu-hardware",
                serves=tuple(jobs),
            )
            for need, jobs in (by_need or {1: []}).items()
        ]
        return [*counts, runtime]

    def _inventory(self, target: Target) -> GpuInventory:
        return self._inventories[_vendor(target)].result()

    def _could_serve(self, target: Target) -> bool:
        try:
            return _vendor(target) == "cpu" or self._inventory(target).could_serve(target.arch)
        except FindingError:
            return True  # a broken driver is a finding, not a reason to check less

    def _is_left_out(self, target: Target) -> bool:
        if self._named or self._could_serve(target):
            return False
        return any(map(self._could_serve, self._scope.targets))

    def _check_count(self, target: Target, need: int) -> CheckResult:
        if self._is_left_out(target):
            return CheckResult(notes=[f"target {target.name}: left out, as this host has no GPU for it"])
        inventory = self._inventory(target)
        limits = f" ({'; '.join(inventory.limits)})" if inventory.limits else ""
        if target.arch is None and not inventory.allotted:
            return CheckResult(notes=[f"GPUs: none, so tests run on the CPU{limits}"])
        outcome = CheckResult(findings=[_unfit(gpu, reason) for gpu, reason in inventory.unfit().items()])
        try:
            usable = inventory.candidates(target.arch, need)
        except FindingError as error:
            outcome.findings.append(error.finding)
        else:
            outcome.notes.append(f"GPUs: {describe(usable)}{limits}")
        return outcome

    def _check_runtime(self, target: Target, held: ExitStack) -> CheckResult:
        runtime = RuntimeCheck(self._scope, target, held)
        if self._is_left_out(target):
            return CheckResult()
        try:
            inventory = self._inventory(target)
        except FindingError:
            inventory = GpuInventory([], [], [])  # the count reports it
        usable = inventory.usable(target.arch)
        if not usable and _vendor(target) in ("amd", "nvidia"):
            return CheckResult()
        with (
            self._turns[target.name],
            lease_among(inventory, target.arch, least=0, most=len(usable), wait=0) as free,
        ):
            outcome = runtime.run(free, with_pytest=True)
            held.close()
            busy: defaultdict[str, list[str]] = defaultdict(list)
            for gpu in (gpu for gpu in usable if gpu not in free):
                busy[holder(gpu.id) or "a job that waits for it"].append(str(gpu.index))
        outcome.notes += [
            f"GPU {', '.join(gpus)}: not tried, as leased to {who}" for who, gpus in busy.items()
        ]
        return outcome


def _vendor(target: Target) -> Vendor | None:
    return target.arch.vendor if target.arch else None


def _kind(target: Target) -> str:
    on_gpus = target.arch and target.arch.vendor != "cpu"
    return base_target(target.arch.compiler_target) if target.arch and on_gpus else f"target {target.name}"


def _unfit(gpu: Gpu, reason: str) -> Finding:
    action = "Machine owner: check this GPU. Jobs use the host's others meanwhile."
    return warning(host_finding("gpu-hardware", reason, action=action, key=gpu.id))
