"""Tells when a step ran none of the project's code: it only queried the GPUs, or moved files.

Whatever goes wrong in such an errand is the machine's or a service's, unless it was asked for wrongly.
"""

from collections.abc import Sequence
from itertools import takewhile

from gpulane.model.rules import Rule
from gpulane.triage.decide.activity import running_command
from gpulane.triage.decide.victims import OPTIONAL_SERVICE
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says

GPU_TOOLS = r"(?:(?:nvidia|rocm|amd)-smi|rocminfo|rocm_agent_enumerator|dcgmi|clinfo|hipInfo)"
_WRAPPERS = r"^(?:(?:sudo|time|retry|timeout \S+) )*(?:\S*/)?"
_GPU_QUERY = rf"{_WRAPPERS}{GPU_TOOLS}\b[^;&|]*$"
_TRANSFER = (
    rf"{_WRAPPERS}(?:(?:docker|podman) (?:pull|push|login)|enroot import|(?:apptainer|singularity) pull"
    r"|git (?:-\S+ (?:\S+ )?)*(?:clone|fetch|submodule update|lfs (?:pull|fetch))|apt(?:-get)? update"
    r"|aws s3 (?:cp|sync)|(?:gsutil(?: -m)?|gcloud storage) (?:cp|rsync)|rclone (?:copy|sync)"
    r"|(?:hf|huggingface-cli) download|(?:wget|curl) .*https://|(?:login|setup-[\w-]+)(?:-action)?@"
    r"|(?:checkout|download-artifact|upload-artifact|cache|[\w-]+-(?:runner|credentials))@)[^;&|]*$"
)
# A step's name, where the engine says that its time ran out.
_NAMED = r"(?i)(?:action|step) '"
_NAMED_QUERY = rf"{_NAMED}[^']*(?:\b(?:gpus?|driver)\b[^']*(?:sanity|health|info|status)|{GPU_TOOLS})"
_NAMED_TRANSFER = (
    rf"{_NAMED}(?:check ?out|clone|download|fetch|pull|upload|log ?in|restore|initialize containers)\b"
)
_NAMED_WORK = rf"{_NAMED}[^']*(?:\b(?:and|run)\b|[&+]|\btests?')"
_TRANSFERRING = (
    r"(?:Cloning into '|(?:Receiving|Counting) objects: |(?:Get|Ign):\d+ https?://|\[Connecting to "
    r"|\[Waiting for headers\]|\b[0-9a-f]{12}: (?:Pulling fs layer|Waiting|Downloading|Retrying)"
    r"|Downloading (?:https?://|\S+\.whl )|HTTP request sent, awaiting response\.\.\. *$|> git (?:fetch"
    r"|clone) |(?:Fetching \d+ files|Downloading shards|\.(?:safetensors|gguf|bin)): +\d\d?%\|)"
)
_FAILED_REQUEST = (
    r"(?:\b(?:429|50[0234])\b|timed out|connection (?:reset|broken|error)).*(?:https://|port=443)"
)
_ENGINE_TALK = r"(?i)cancel|interrupt|timeout|terminated|^\s*$|\[Pipeline\]"
# The job asked for what does not exist, or asked wrongly.
_MISTAKE = (
    r"(?i)\b40[04]\b|not (?:be )?found|no such|(?:n't|not) (?:find|exist|match|a valid|recogni[sz]ed|our ref)"
    r"|\bno (?:\w+ )?(?:files?|match|artifacts?)|unknown|invalid|usage:|unrecogni[sz]ed|ambiguous|pathspec"
    r"|required|requires|missing|deprecated|conflict|already exists|NO_PUBKEY|Release file|syntax|malformed"
    r"|unable to (?:resolve action|find)|not valid|not allowed|exit code (?:2|12[67])\b"
)
# Actions puts the path of a machine's own hook in quotes, and shows it as a step.
_RUNNER_HOOK = r"^(?:Run )?'/\S+\.(?:sh|js)'\s*$"
# A container hook is shown in the same way, but runs the job's own script, and passes on its exit code.
_SCRIPT_FAILED = r"failed to run script step: .*(?:non-zero exit code|exit code [1-9])"
_BEFORE_ANY_STEP = r"Prepare workflow directory|Waiting for a runner to pick up"
# A GPU's report, or the end of a transfer.
_FINISHED = (
    r"\dMiB|\bgfx\d|Driver Version|End of ROCm SMI|\*\*\* Done|GPU \d+: \w|Resolving deltas: 100%| saved \["
    r"|Status: (?:Downloaded|Image is up)|Login Succeeded|Reading package lists|: checked out '|(?m:^100 )"
)


def _unfinished_command(text: bytes) -> bytes:
    """The last traced command, unless its output shows that it ended. What came next may not be traced."""
    command = running_command(text)
    return b"" if not command or contains(_FINISHED, text.rpartition(command)[2]) else command


def hung_errand(limit: bytes, before: bytes) -> Rule | None:
    """The outage behind a time limit, if it ran out in an errand. `before` is the text above its line."""
    command = _unfinished_command(before)
    if contains(_RUNNER_HOOK, command):
        return tagged("runner-set-up")
    named = b"" if contains(_NAMED_WORK, limit) else limit
    if contains(_GPU_QUERY, command) or contains(_NAMED_QUERY, named):
        return tagged("hung-query")
    lines = before[-2000:].split(b"\n")[::-1]
    said = (line for line in lines if not contains(_ENGINE_TALK, line))
    moving = contains(_TRANSFER, command) or contains(_NAMED_TRANSFER, named) or _kept_retrying(lines)
    return tagged("hung-download") if moving or contains(_TRANSFERRING, next(said, b"")) else None


def _kept_retrying(lines: Sequence[bytes]) -> bool:
    """Whether the last lines, given last first, show only a remote service that failed again and again."""
    texts = (line.decode(errors="replace") for line in lines)
    run = takewhile(lambda text: says(rf"{_FAILED_REQUEST}|\bretr(?:y|ies)|{_ENGINE_TALK}", text), texts)
    return sum(says(_FAILED_REQUEST, text) and not says(OPTIONAL_SERVICE, text) for text in run) > 1


def failed_errand(title: str, output: bytes, errors: bytes) -> Rule | None:
    """The outage behind a failed step that no rule explains, if the step was an errand."""
    if contains(_RUNNER_HOOK, title.encode(errors="replace")):
        return None if contains(_SCRIPT_FAILED, output) else tagged("runner-set-up")
    if contains(_MISTAKE, errors):
        return None
    if not title and contains(_BEFORE_ANY_STEP, output) and b"Complete job name" not in output:
        return tagged("runner-set-up")
    # A step's title is the first line of its script, and so stands for all of it only for an action.
    command = _unfinished_command(output) or (title.encode() if "@" in title else b"")
    if contains(_GPU_QUERY, command):
        return tagged("failed-query")
    return tagged("failed-download") if contains(_TRANSFER, command) else None
