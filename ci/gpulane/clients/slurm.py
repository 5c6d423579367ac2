"""Talks to Slurm's controller through its commands. None of them needs the accounting database."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence

from gpulane.model.cluster import NodeKind, QueueEntry
from gpulane.util.allocation import this_node
from gpulane.util.processes import Variables, run_process

_ANSWER_SECONDS = 120.0
_FIELDS = ("JobID", "Name", "State", "exit_code", "PreemptTime", "NodeList", "Reason")
_PASSING = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes were|in standby mode|Rate limit exceeded"
    r"|Resource temporarily unavailable|Connection (refused|reset)|Communication connection failure"
    r"|Unexpected message received|Protocol authentication error|Transport endpoint|job queue full"
    r"|MaxJobCount|Unable to create job record|(Max|Grp)SubmitJob|Required partition not available"
    r"|Required node not available|failed to fetch remote configs",
    re.IGNORECASE,
)
_SOUND_NODE = re.compile(r"(idle|allocated|mixed|completing|reserved|planned)[^*]*")
# These change what a command selects or prints.
_STEERING = ("SQUEUE_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT")


class SlurmError(Exception):
    """A command failed. If that is `passing`, the same command may work later, or may even have worked."""

    def __init__(self, message: str, *, passing: bool) -> None:
        super().__init__(message)
        self.passing = passing


class Slurm:
    def submit(self, options: Sequence[str], script: str, env: Variables) -> str:
        """Submits a batch script, and returns the job's id. The job gets this process's variables."""
        answer = _ask(["sbatch", "--parsable", *options], env, script)
        # A site's plugin may print its own lines.
        if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)):
            raise SlurmError(f"sbatch named no job: {answer.strip()}", passing=True)
        return str(ids[-1])

    def queue(self) -> list[QueueEntry]:
        """Lists all of this user's jobs with one request, those that ended lately included."""
        fields = ",".join(f"{field}:|" for field in _FIELDS)
        options = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={fields}"]
        return parse_queue(_ask(["squeue", *options]))

    def cancel(self, ids: Collection[str]) -> None:
        _ask(["scancel", "--quiet", *ids])

    def node_kinds(self, partition: str) -> list[NodeKind]:
        options = ["--noheader", "--exact", f"--partition={partition}", "--format=%l|%c|%G"]
        return parse_node_kinds(_ask(["sinfo", *options]))

    def unsound_nodes(self, nodes: str) -> list[str]:
        """Lists those of the nodes that are down, drained or silent."""
        answer = _ask(["sinfo", "--noheader", "--all", "--Node", f"--nodes={nodes}", "--format=%N %T"])
        rows = (line.partition(" ") for line in answer.splitlines())
        return sorted({name for name, _, state in rows if not _SOUND_NODE.fullmatch(state.strip())})


def _ask(argv: Sequence[str], env: Variables | None = None, stdin: str = "") -> str:
    changes = {**dict.fromkeys(starting_with(os.environ, _STEERING)), **(env or {})}
    try:
        done = run_process(argv, changes, timeout=_ANSWER_SECONDS, stdin=os.fsencode(stdin))
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        raise SlurmError(f"{argv[0]} cannot be run: {error.strerror}", passing=not is_missing) from None
    if done.status == 0:
        return done.text
    if done.status is None:
        raise SlurmError(f"{argv[0]} gave no answer in {_ANSWER_SECONDS:g} s", passing=True)
    lines = (re.sub(r"^\w+: error: ", "", line).strip() for line in done.output.splitlines())
    message = "; ".join(dict.fromkeys(filter(None, lines))) or f"{argv[0]} exited with status {done.status}"
    raise SlurmError(message, passing=is_passing(message) or done.status > 128)


def is_passing(message: str) -> bool:
    return _PASSING.search(message) is not None


def starting_with(env: Mapping[str, str], prefixes: Iterable[str]) -> list[str]:
    return [name for name in env if name.startswith(tuple(prefixes))]


def parse_queue(text: str) -> list[QueueEntry]:
    entries = []
    for line in text.splitlines():
        row = [field.strip() for field in line.removesuffix("|").split("|", len(_FIELDS) - 1)]
        # The name of a job that is not gpulane's may hold any character.
        if len(row) == len(_FIELDS) and (code := re.fullmatch(r"(?:(-?\d+)(?::(\d+))?)?", row[3])):
            status, signal = int(code[1] or 0), int(code[2] or 0)
            if code[2] is None:  # older releases print what wait() gave
                status, signal = (status >> 8 & 0xFF, status & 0x7F) if status >= 0 else (0, 0)
            entry = QueueEntry(
                id=row[0],
                name=row[1],
                state=row[2],
                status=status,
                signal=signal,
                preempted=row[4][:1].isdigit(),
                nodes=row[5],
                reason="" if row[6] == "None" else row[6],
            )
            entries.append(entry)
    return entries


def parse_node_kinds(text: str) -> list[NodeKind]:
    kinds = []
    for limit, cores, resources in re.findall(r"^(\S+?)\|(\d+)\+?\|(.*)$", text, re.MULTILINE):
        gpus = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*?:(\d+)(?=[,(]|$)", resources.strip())))
        kinds.append(NodeKind(cores=int(cores), gpus=gpus, most_minutes=_minutes(limit)))
    return kinds


def _minutes(limit: str) -> int | None:
    if not (match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+", limit)):
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def allocated_nodes() -> list[str]:
    """Lists the nodes of the job that this process is in, its own first. Raises SlurmError."""
    names = _ask(["scontrol", "show", "hostnames"]).split()  # which does not ask the controller
    return sorted(names, key=lambda name: name != this_node())


def step_on(node: str) -> list[str]:
    """Returns the start of a command that runs on one of the job's nodes, with all that the job has there."""
    # Some releases do not pass the job's cores on to its steps.
    cores = [f"--cpus-per-task={count}"] if (count := os.environ.get("SLURM_CPUS_PER_TASK")) else []
    where = ["--nodes=1", "--ntasks=1", f"--nodelist={node}"]
    return ["srun", "--quiet", "--overlap", "--mpi=none", *where, *cores]
