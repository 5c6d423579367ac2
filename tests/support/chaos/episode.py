"""One pipeline under faults: two shards run and are harmed, and then resumed until the report is whole."""

import itertools
import random
import time
from dataclasses import dataclass, field

from support.chaos import checks, faults
from support.chaos.world import COMMAND_SECONDS, FILES, LAST_OF_WHOLE_FILES, TESTS, Shard

HARMLESS = ("passes", "passes", "writes", "writes", "leaves a process", "skips")
HEARD_TO_THE_END = (None, "kill a test process", "SIGTERM gpulane", *faults.NEED_A_DISK)
KILLS = ("kill a test process", "kill the fork server", "kill the container")
MOST_MISSES = 8  # a fault may come too late to hit anything
MET_A_FULL_DISK = ("No space left on device", "disk-full")


@dataclass
class Outcome:
    hits: list[str] = field(default_factory=list)
    broken: list[tuple[str, str]] = field(default_factory=list)  # the latest fault, and the promise
    in_flight: list[str] = field(default_factory=list)  # the fault, for each result that was not yet stored
    story: list[str] = field(default_factory=list)


def draw_fates(chance):
    """Half of all projects deserve to be green, and most others have one failure, the easiest to lose."""
    fates = {test: chance.choice(HARMLESS) for test in TESTS}
    flaky, *failing = chance.sample(TESTS, 3)
    fates[flaky] = chance.choice(["flaky", "passes"])
    return fates | chance.choice(
        [
            *[{}] * 6,
            *[{chance.choice(LAST_OF_WHOLE_FILES): "fails in order"}] * 2,
            *[{failing[0]: "fails"}] * 2,
            {failing[0]: "fails", failing[1]: "crashes"},
            {chance.choice(FILES): "crashes at exit"},
        ]
    )


def _last_touched(folder):
    return folder.stat().st_mtime_ns if folder.exists() else None


class Episode:
    def __init__(self, world, seed, fates=None):
        """The seed settles the project, the victims and the moments, but not how the kernel schedules."""
        self.world, self.chance = world, random.Random(seed)
        self.fates = fates or draw_fates(self.chance)
        self.shards = world.begin(self.fates)
        self.outcome = Outcome()
        self._settled = set()  # shards with nothing left to run, as far as is known
        self._damaged = set()

    def play(self, kinds):
        for kind in kinds:
            hits = len(self.outcome.hits)
            for _ in range(MOST_MISSES):
                self._inflict(kind)
                if len(self.outcome.hits) > hits:
                    break
        for shard in self.shards:
            if shard not in self._settled:
                self._broke(checks.check_complete(*self.run(shard)))
        self._broke(checks.check_complete(*self.report()))
        self._broke(f"left behind: a container, {left['State']}" for left in self.world.containers())
        return self.outcome

    def _inflict(self, kind):
        if kind in faults.DURING_A_RUN:
            idle = [shard for shard in self.shards if self._left(shard)]
            self.run(self.chance.choice(idle) if idle else self._twin(), kind)
            return
        if not any(checks.stored_results(shard.out) for shard in self.shards):
            self.run(self.chance.choice(self.shards))
        shard = self.chance.choice([shard for shard in self.shards if checks.stored_results(shard.out)])
        if kind == faults.RUN_TWICE:
            self.outcome.hits.append(kind)
            self.run(self._twin(shard))
        elif faults.TO_THE_FILES[kind](self.chance, shard):
            self.outcome.hits.append(kind)
            self.outcome.story.append(f"{kind} in {shard.out.name}")
            self._settled.discard(shard)
            self._damaged |= {shard} if kind == "damage an attempt" else set()
        self.report()

    def _twin(self, shard=None):
        """The same job on another machine."""
        shard = shard or self.chance.choice(self.shards)
        self.shards.append(Shard(shard.job, shard.tests, shard.out.with_name(f"twin-{len(self.shards)}")))
        return self.shards[-1]

    def _left(self, shard):
        return set(shard.tests) - {result["test"] for result in checks.stored_results(shard.out)}

    def run(self, shard, kind=None):
        """Starts or resumes the shard, as the generated pipelines do."""
        world, unfinished = self.world, checks.unfinished_files(shard.out)
        before = [
            r for r in checks.stored_results(shard.out) if r["test"].partition("::")[0] not in unfinished
        ]
        where = "--resume" if (shard.out / "attempts").is_dir() else "--out"
        touched, known, tests = _last_touched(shard.out), len(world.journal()), len(self._left(shard))
        hit = False
        arguments = ("run", "--plan", "plan.json", "--job", shard.job, where, shard.out)
        with world.started(shard.out, *arguments, "--workers", self.chance.choice([1, 2])) as command:
            if kind:
                self._await_moment(command, shard, touched, known, tests)
                hit = faults.DURING_A_RUN[kind](world, self.chance, command)
            stdout, stderr = command.communicate(timeout=COMMAND_SECONDS)
        if hit and (
            kind not in faults.NEED_A_DISK or any(said in stdout + stderr for said in MET_A_FULL_DISK)
        ):
            self.outcome.hits.append(kind)
        self._settled |= set() if kind else {shard}
        self._broke(f"left behind: {name}" for name in world.clear_leftovers())
        entries, stored = world.journal()[known:], checks.stored_results(shard.out)
        finished = checks.finished_in(entries)
        unstored = {entry["test"] for entry in finished} - {result["test"] for result in stored}
        self.outcome.in_flight += [kind] * len(unstored)
        if shard not in self._damaged:
            self._broke(checks.check_no_repeats(before, entries))
        truth = self._truth(shard.tests, stored, finished if kind in HEARD_TO_THE_END else [])
        said = self._judge(command, stdout, stderr, shard.out, truth, f"{where} {shard.out.name}, {kind}")
        return said, truth

    def _await_moment(self, command, shard, touched, known, tests):
        """Counted in the tests' own steps, so that a busy machine does not shift every fault to the start."""
        chance, world = self.chance, self.world

        def wait_for(condition):
            while not condition() and command.poll() is None:
                time.sleep(0.003)

        steps = chance.randint(1, 2 * tests + 4)
        wait_for(lambda: _last_touched(shard.out) != touched)  # before that there is nothing to harm
        if chance.random() < 0.2:
            time.sleep(chance.uniform(0, world.start_seconds))
            return
        began = time.monotonic()
        wait_for(lambda: len(world.journal()) > known)
        world.start_seconds = time.monotonic() - began
        wait_for(lambda: len(world.journal()) >= known + steps)
        time.sleep(chance.expovariate(1 / 0.015))

    def report(self):
        downloads, out = self.world.disk / "downloads", self.world.disk / "report"
        downloads.mkdir(exist_ok=True)
        with self.world.started(out, "report", "plan.json", downloads, "--out", out) as command:
            stdout, stderr = command.communicate(timeout=COMMAND_SECONDS)
        patterns = ("*/attempts/*", "*/copy-*/*")
        stored = itertools.chain(*(checks.stored_results(downloads, pattern) for pattern in patterns))
        truth = self._truth(TESTS, list(stored), [])
        return self._judge(command, stdout, stderr, out, truth, "report"), truth

    def _truth(self, tests, stored, finished):
        kills = sum(kind in KILLS for kind in self.outcome.hits)
        return checks.Truth(tests, self.fates, self.world.journal(), stored, finished, kills)

    def _judge(self, command, stdout, stderr, out, truth, what):
        said = checks.read_said(command.returncode, stdout, out)
        blocking = [f["summary"] for f in (said.printed or {}).get("findings", ()) if f["blocking"]]
        self.outcome.story.append(f"{what}: exit code {said.code}, {blocking}")
        if "Traceback" in stderr or (said.printed is None and 0 < said.code < 128):
            self._broke([f"no report: exit code {said.code}: {stderr[-1500:]}"])
        self._broke(checks.check_report(said, truth))
        return said

    def _broke(self, promises):
        latest = self.outcome.hits[-1] if self.outcome.hits else "none"
        self.outcome.broken += [(latest, promise) for promise in promises]
