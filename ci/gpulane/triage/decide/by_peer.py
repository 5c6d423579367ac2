"""The adjustments that go by who was at the other end of a connection, and what became of a download."""

from gpulane.triage.decide.activity import running_command
from gpulane.triage.decide.facts import Classification, Facts, as_clue, as_rule
from gpulane.triage.decide.relations import DAMAGED_FILE
from gpulane.triage.decide.simulated_faults import can_be_infra, is_in_library
from gpulane.triage.formats.python import traceback_above
from gpulane.triage.matches import Match
from gpulane.triage.rules.library import tagged
from gpulane.triage.rules.patterns import contains, says

_SOCKET_ERRORS = (
    "ConnectionResetError",
    "ConnectionAbortedError",
    "TimeoutError",
    "timeout",
    "SSLError",
    "URLError",
    "ReadError",  # tarfile's, for a download that was cut off
)
_DOWNLOAD_FRAMES = (
    r"/pip/_vendor/|/huggingface_hub/|/botocore/|/conda/gateways/|/datasets/(?:download|utils)/"
    r"|/torch/hub\.py|/pooch/|/fsspec/|, in (?:urlretrieve|_?download_url\w*)\b"
    r"|(?s:/(?:urllib3?|http)/.*/ssl\.py)"
)
_DOWNLOAD = r"[Dd]ownloading[^\n]{0,30}https?://[^\n]*\n[^\n]*Traceback$"
_ANY_PEER = (
    r"^(?:httpx|httpcore|openai)\.\w*(?:Read|Protocol|RateLimit)|ClientPayloadError|ChunkedEncodingError"
)
_REMOTE_PEER = r"https://|port=443"
_LOCAL = r"localhost|127\.0\.0\.1|mock\.py"
_TRANSFER_FUNCTIONS = r"^(?:http_get|xet_get|urlretrieve|download_url_to_file|_raw_read|_error_catcher)$"
_DOWNLOAD_CACHE = (
    r"huggingface/(?:hub|datasets)/|/(?:models|datasets)--|hf[_-](?:cache|home)|/hub/checkpoints/"
)
_CUT_OFF = r"unexpected (?:end of file|EOF in archive)|Compressed file ended|Bad CRC|unexpected end of data"
_FETCHING = r"(?i)\b(?:curl|wget|download\w*)\b.*https?://|pip-unpack"
_FAILED_TO_DOWNLOAD = r"(?:error|failed|unable) (?:to |while )?download"
_NOT_THERE = r"\b40[0-4]\b|not found|errno|hash|offline|no such|exist"
_OWN_PORT = (
    r"(?:\b(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+|http://[\w.-]+"
    r"|HTTPConnectionPool\(host='[^']+)"
    r"(?::| port |', |', port=)\d{4,5}\b"
)
_OWN_SERVICE = (
    r"for url: http://[\w-]+/|InferenceServerException"
    r"|http://[^\s/.]+/(?:health\w*|ready\w*|ping|generate|metrics|v1/(?:chat|completions|models))\b"
)
_RANKS_FRAME = r"/torch/distributed/|/jax/_src/distributed|/zmq/"
_RECEIVING_FILES = r"/s3transfer/|/pip/_internal/(?:index|network)/"
# These are the site's own registries, proxies and file servers, or show that no route leads to the machine.
_SITE_SERVICE = (
    r"\b(?:5000|3128|3142|808[01]|8443|6443|237[56])\b|/v2/|/simple/|proxy|registry|repositor|https://"
    r"|\.git\b"
    r"|no route|unreachable|(?:dial|read|write) tcp|:443\b|slurm|hudson|jenkins|artifactory|nexus|mirror"
)
_SERVICE_FAULTS = ("network", "rate-limit", "credentials")
_THREAD = r"Exception in thread [^\n]*:\r?\n[^\n]*$"
_PROGRESS = r"^(?:Collecting|Downloading|Using cached|Requirement already satisfied|Successfully)\b"


def during_download(match: Match, facts: Facts) -> Classification | None:
    """A socket's error names no peer, but its traceback may show a remote one."""
    cursor = facts.cursor
    if not (cursor and match.raised) or match.own:
        return None
    dropped = "no-peer" in match.rule.tags
    if not (dropped or (match.raised.type in _SOCKET_ERRORS and match.verdict == "test")):
        return None
    traceback = traceback_above(cursor)
    announced = contains(_DOWNLOAD, cursor.text_before(len(traceback) + 300).removesuffix(traceback)[-300:])
    remote = announced or contains(_DOWNLOAD_FRAMES, traceback)
    if remote and not contains(_LOCAL, traceback + cursor.line.body.encode()):
        return as_rule(match.rule if dropped else tagged("download-traceback"), "cause")
    return None


def announced_download(match: Match, facts: Facts) -> Classification | None:
    """A loosely worded network error stands just below a line that says what was being downloaded."""
    if not (facts.cursor and match.is_outage and match.cause == "network" and "loose" in match.rule.tags):
        return None
    above = next((line.body for line in facts.cursor.before(2)), "")
    fetching = says(r"\b(?:download|fetch|clon|pull)ing\b.*https://", above) and not says(_LOCAL, above)
    return as_rule(tagged("download-traceback"), "cause") if fetching else None


def damaged_download(match: Match, facts: Facts) -> Classification | None:
    """A download broke off, whatever tool made it, or a file in a cache of downloads is damaged."""
    cursor, raised, frame = facts.cursor, match.raised, match.frame
    if (
        cursor is None
        or match.own
        or match.verdict == "infra"
        or (raised and not can_be_infra(raised, frame))
    ):
        return None
    text = match.line.body
    if (raised or "cut-off" in match.rule.tags) and says(_CUT_OFF, text):
        fetched = contains(_FETCHING, cursor.text_before(2500) + cursor.text_after(300))
        return as_rule(tagged("download-traceback"), "cause") if fetched else None
    if not (raised and match.is_generic):
        return None
    if frame and is_in_library(frame) and not says(_NOT_THERE, text):
        receiving = raised.type in ("RuntimeError", "OSError") and says(_TRANSFER_FUNCTIONS, frame.function)
        if receiving or says(_RECEIVING_FILES, frame.file) or says(_FAILED_TO_DOWNLOAD, text):
            return as_rule(tagged("download-traceback"))
    cached = says(DAMAGED_FILE, text) and contains(
        _DOWNLOAD_CACHE, traceback_above(cursor)[-600:] + text.encode() + cursor.text_after(300)
    )
    return as_rule(tagged("damaged-cache")) if cached else None


def peer_not_named(match: Match, facts: Facts) -> Classification | None:
    """A client's error names no server, and nothing near it shows a remote one. Tests start servers too."""
    if not (
        match.is_outage and match.raised and contains(_ANY_PEER, match.raised.text.encode(errors="replace"))
    ):
        return None
    around = match.line.body.encode(errors="replace")
    if cursor := facts.cursor:
        around += (
            traceback_above(cursor) + cursor.text_after(20_000).partition(b"\n____")[0].partition(b" ____")[0]
        )
    remote = contains(_DOWNLOAD_FRAMES, around) or contains(_REMOTE_PEER, around)
    return None if remote else as_rule(tagged("no-peer"), "symptom")


def own_server(match: Match, facts: Facts) -> Classification | None:
    """A private address or plain HTTP on an unusual port is a server that the job started."""
    if not (match.is_outage and match.cause in _SERVICE_FAULTS):
        return None
    if not _is_own_peer(match, facts):
        return None
    return as_rule(tagged("provoked"), "cause" if match.raised else "symptom")._replace(tentative=False)


def _is_own_peer(match: Match, facts: Facts) -> bool:
    text = match.line.body
    if facts.cursor and text.startswith("curl: ("):
        # curl's errors seldom name the server, but its traced command does.
        command = running_command(facts.cursor.text_before(3000)).decode(errors="replace")
        if says(r"^curl\b", command) and not says(r"https://|proxy", command):
            if says(_LOCAL, command):
                return True
            text = f"{text} {command}"
    among_ranks = match.frame and says(_RANKS_FRAME, match.frame.file) and says(r"timed out", text)
    return bool(among_ranks or says(_OWN_PORT, text) or says(_OWN_SERVICE, text)) and not says(
        _SITE_SERVICE, text
    )


def in_background_thread(match: Match, facts: Facts) -> Classification | None:
    """A thread that could not reach a service dies alone, and the program goes on."""
    if not (facts.cursor and match.raised and match.is_outage and match.cause in _SERVICE_FAULTS):
        return None
    # What stands above each traceback, the nearest first. A chain begins at the first that is no link.
    above = reversed(facts.cursor.text_before(12_000).split(b"Traceback (most recent call last)")[:-1])
    start = next((text[-200:] for text in above if b"above exception" not in text[-300:]), b"")
    return Classification(match.verdict, match.cause, tentative=True) if contains(_THREAD, start) else None


def retry_succeeded(match: Match, facts: Facts) -> Classification | None:
    """An installer warned that it would try again, and then went on."""
    if not (facts.cursor and match.is_outage and match.tentative and says("retry", match.line.body)):
        return None
    following = (line.body for line in facts.cursor.after(6) if not says("retry", line.body))
    return as_clue(match) if says(_PROGRESS, next(following, "")) else None
