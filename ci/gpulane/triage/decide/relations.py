"""Tells whether one signal accounts for another."""

from gpulane.triage.decide.simulated_faults import can_be_infra
from gpulane.triage.matches import MACHINE_FAULTS, Match, Signal
from gpulane.triage.rules.patterns import says
from gpulane.triage.rules.vocabulary import follows_from

# How many lines these take, as a rule.
MESSAGE = 12
TRACEBACK = 40

MISTAKE = r"cannot import name|device-side assert|Sanitizer|(?:Attribute|Index|Key|Name|Syntax|Type)Error"
DAMAGED_FILE = (
    r"file too short|invalid ELF|unexpected (?:pos|EOF|end of)|BadZipFile|PytorchStream"
    r"|Ran out of input|SafetensorError.*(?:header|incomplete)|data was truncated|filelock\S*Timeout"
)
STALLED_FILE_SERVER = r"LustreError: .*was evicted|nfs: server \S+ not responding"
_COMPILE_ERROR = r"Compil\w*(?:Error|Exception)|Error building extension"
_EXIT_CHECK = r"(?:return_?code|exit_?code|\bret|\brc) == 0"
PROCESS_CHECK = rf"{_EXIT_CHECK}|failed to (?:start|launch)|did not (?:start|become ready)"
_NO_SUCH_GPU = (
    r"invalid device ordinal|ErrorInvalidDevice\b|_STATUS_NOT_INITIALIZED|\bno (?:gpu |hip )?device\b"
    r"|cannot determine \w+ architecture"
)
NO_GPU_AT_ALL = r"\bno (?:\S+ )?(?:gpus?|devices?|driver)\b|no_?device|lib(?:cuda|nvidia-ml)\.so"
_REQUEST_AT_FAULT = r"outgoing traffic has been disabled|OfflineMode|\b404 Client Error"
_EXIT_STATUS = r"^\W*(?:process completed|script returned|exit)"
_CANNOT_START = (
    r"^(?:srun|salloc|sbatch|slurmstepd): error|initializing RM connection|error while loading shared libr"
)
_PEER_GONE = r"connection (?:closed|reset) by|broken pipe|failed to recv|remote process exited"
_WORN_OUT = r"uncorrect|double.bit|off the bus|lost from bus"
_NO_OUTPUT = r"^FileNotFoundError"
WRONG_CALL = r"invalid|not.supported|bad.param|no kernel image|out of memory|alloc|not permitted"
GPU_CALL = r"(?:cuda|hip|[nr]ccl|cublas|cudnn|rocblas|miopen)\w*[ _]?(?:error|failure|status)"
WRITE_FAILURE = (
    r"\bwrit(?:e|ing)\b|output file|temporary (?:file|dir)|truncated|final (?:close|link)|can't close"
    r"|unable to execute command|failed due to signal|submit a bug report|unexpected pos"
)


def explains(cause: Signal, effect: Signal) -> bool:
    if cause is effect or cause.role != "cause":
        return False
    if cause.verdict == "infra" and cause.cause in effect.rule.explained_by:
        if "time-limit" in effect.rule.tags:
            # Only what came before a time limit can have used up the time.
            since = effect.line.number - cause.last_seen
            if since < 0 and cause.cause == "gpu-hardware":
                # The kernel's log is read afterwards. A kernel that hangs can cause a reset, but not these.
                return not cause.tentative and says(_WORN_OUT, cause.line.body)
            return cause.line.number < effect.line.number and (not cause.tentative or since <= 2 * MESSAGE)
        return not (cause.tentative and cause.cause == "gpu-unavailable" and effect.cause == "crash")
    if _hangs_on_files(effect, cause):
        return True
    return effect.role == "symptom" and _explains_symptom(cause, effect)


def _hangs_on_files(effect: Signal, outage: Signal) -> bool:
    """Whether time ran out just after a file server went away, on which every reader waits."""
    after = outage.line.number < effect.line.number <= outage.last_seen + TRACEBACK
    stalled = after and effect.rule.cause == "timeout" and outage.match.is_outage and not outage.tentative
    return stalled and says(STALLED_FILE_SERVER, outage.line.body)


def _explains_symptom(cause: Signal, effect: Signal) -> bool:
    if "waiting" in cause.rule.tags or "FailedScheduling" in cause.line.body:
        if "The operation was canceled" in effect.line.body:
            # Actions says no more than this when a job's time runs out.
            return 0 < effect.line.number - cause.last_seen <= 2
        near = abs(effect.line.number - cause.last_seen) <= 2 * MESSAGE
        return near and effect.rule.cause == "timeout" and not effect.is_code
    if cause.cause == "gpu-unavailable" and effect.verdict == "build":
        return False  # builds probe for a GPU, and do without
    if cause.tentative:
        return cause.cause in ("crash", "oom") and effect.is_code and effect.cause != "assertion"
    if effect.verdict == "build" and 0 < cause.line.number - effect.line.number <= 3:
        return True  # Ninja and Bazel name the command that failed, and then print its output
    relays = effect.verdict == "build" or "relays" in effect.rule.tags
    if relays and cause.match.is_outage and abs(effect.line.number - cause.last_seen) <= MESSAGE // 2:
        return True  # it says only that something failed, and the outage stands right beside it
    late = cause.line.number > effect.last_seen + 2 * MESSAGE
    if late and effect.is_code and cause.match.is_outage and cause.cause not in MACHINE_FAULTS:
        return False  # a cause comes before its victim, or within its report
    if cause.is_code or not effect.is_code or "anything" in effect.rule.explained_by:
        return True
    return cause.cause in MACHINE_FAULTS or cause.own


def chained(earlier: Signal, later: Signal, direct: bool) -> Signal:
    """The one of two linked exceptions that explains both. `direct`: linked by `raise ... from`."""
    root, other = (earlier, later) if _earlier_decides(earlier, later, direct) else (later, earlier)
    root.support = [other.line, *other.support[-1:], *root.support][:4]
    root.last_seen = later.last_seen
    return root


def _earlier_decides(earlier: Signal, later: Signal, direct: bool) -> bool:
    if earlier.role != "cause" or earlier.tentative:
        return False
    if later.role != "cause":
        return earlier.verdict == "infra" or direct or not earlier.is_generic
    if later.verdict == "infra":
        return earlier.cause == "assertion" or says(_REQUEST_AT_FAULT, earlier.line.body)
    if earlier.verdict == "infra":
        return later.is_generic and later.raised is not None and can_be_infra(later.raised, later.frame)
    return later.is_generic and (direct or not earlier.is_generic)


def reports(effect: Signal, outage: Signal) -> bool:
    """Whether an error only says that what the outage broke has failed: "could not download it"."""
    if outage.verdict != "infra" or outage.role != "cause" or outage.tentative or not effect.is_code:
        return False
    if outage.cause == "disk-full" and effect.verdict == "build" and not effect.own:
        return says(WRITE_FAILURE, effect.line.body)
    if outage.cause in ("gpu-unavailable", "gpu-hardware") and "gives-up" in effect.rule.tags:
        return 0 < effect.line.number - outage.last_seen <= 2  # how C programs give up on a GPU's error
    if 0 < effect.line.number - outage.last_seen <= 2 and says(_EXIT_STATUS, effect.line.body):
        return True
    close = outage.line.number - 3 <= effect.line.number <= outage.last_seen + TRACEBACK
    if effect.raised is None or not close or not may_report_outage(effect.match):
        return False
    return follows_from(outage.cause, effect.raised.message)


def is_victim(effect: Signal, fault: Signal) -> bool:
    """Whether a fault of the machine accounts for a crash, failed import or failed compile."""
    if (
        fault.verdict != "infra"
        or fault.role != "cause"
        or fault.tentative
        or effect.own
        or not effect.is_code
    ):
        return False
    if "in-source" in effect.rule.tags or says(MISTAKE, effect.line.body):
        return False
    text = effect.line.body
    after = fault.line.number < effect.line.number <= fault.last_seen + TRACEBACK
    if after and fault.cause in MACHINE_FAULTS and "INTERNALERROR>" in effect.line.text:
        return True  # pytest's own machinery broke
    if effect.cause == "assertion":
        return False
    if fault.cause == "gpu-unavailable":
        return says(_NO_SUCH_GPU, text)
    if after and fault.cause in MACHINE_FAULTS and says(_NO_OUTPUT, text):
        return True
    if fault.cause == "disk-full":
        # A run-time compiler's exception quotes the compiler's output beside itself.
        quotes = abs(fault.line.number - effect.line.number) <= MESSAGE and says(_COMPILE_ERROR, text)
        # A write to a mapped file that finds no room is a bus error, in any process that shares the disk.
        mapped = (
            "unbacked-page" in effect.rule.tags and abs(fault.line.number - effect.line.number) <= MESSAGE
        )
        damaged = after and (effect.cause in ("import", "compile", "link") or says(DAMAGED_FILE, text))
        return quotes or mapped or damaged
    if fault.cause != "gpu-hardware":
        return False
    if after and effect.cause in ("crash", "import", "compile"):
        return True
    # The hardware is often examined only afterwards. A kernel's bad access may then be what broke it.
    return says(GPU_CALL, text) and not says(WRONG_CALL, text) and "on-device" not in effect.rule.tags


def only_counts(result: Signal, outage: Signal) -> bool:
    """Whether a runner's bare count of failures adds nothing to the tests' word that they could not run."""
    if outage.verdict != "infra" or outage.role != "cause" or outage.tentative:
        return False
    if outage.cause != "gpu-unavailable" and not says(_CANNOT_START, outage.line.body):
        return False
    if result.line.body.startswith("Result = FAIL"):
        return True  # as the CUDA samples end
    bare = "bare-result" in result.rule.tags and "failures=" not in result.line.body
    among = outage.line.number - TRACEBACK <= result.line.number <= outage.last_seen + TRACEBACK
    fatal = "Check failed: " in outage.line.body
    return bare and among and bool(outage.match.during_tests or outage.match.proof or fatal)


def lost_its_peer(effect: Signal, outage: Signal) -> bool:
    """Whether a rank only lost touch with another, which died of an outage."""
    if outage.verdict != "infra" or outage.role != "cause" or outage.tentative or not outage.raised:
        return False
    ranks = {effect.line.process, outage.line.process}
    near = abs(effect.line.number - outage.last_seen) <= 2 * TRACEBACK
    return near and len(ranks) == 2 and all(ranks) and says(_PEER_GONE, effect.line.body)


def only_checks_a_process(effect: Signal, fault: Signal) -> bool:
    """Whether an assertion says only that a process failed, and that process died of the machine."""
    broke = (
        fault.cause in ("disk-full", "gpu-hardware", "gpu-unavailable")
        and fault.raised
        and not fault.tentative
    )
    claim = f"{effect.line.body}\n{effect.frame.source if effect.frame else ''}"
    return bool(broke) and says(PROCESS_CHECK, claim)


def died_of_a_service(effect: Signal, outage: Signal) -> bool:
    """Whether an error says only that a process failed, whose last error names a remote server."""
    remote = outage.verdict == "infra" and outage.raised and not outage.tentative
    claim = f"{effect.line.body}\n{effect.frame.source if effect.frame else ''}"
    return bool(remote) and says(r"https://|port=443", outage.line.body) and says(PROCESS_CHECK, claim)


def may_report_outage(match: Match) -> bool:
    raised = match.raised
    return (
        raised is not None and not raised.wrapped and match.is_generic and can_be_infra(raised, match.frame)
    )
