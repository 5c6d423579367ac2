"""When each attempt and each of its processes ran, and where. Times are Unix times, by each host's clock."""

from typing import Literal

from gpulane.model.attempts import Attempt, GpuUse, Span, Stage
from gpulane.util.data import Data


class AttemptTimes(Data, frozen=True, kw_only=True):
    """What the timeline needs of one attempt."""

    stage: Stage
    job: str
    node: str
    gpus: tuple[str, ...] = ()
    started: float
    leased: float  # when it got its GPUs; before that it waited for them
    ended: float  # with no end record, the last that is known of it
    status: Literal["finished", "cancelled", "timeout", "incomplete"] = "finished"
    spans: tuple[Span, ...] = ()
    gpu_use: GpuUse | None = None


def attempt_times(attempt: Attempt) -> AttemptTimes:
    manifest, end = attempt.manifest, attempt.end
    spans = tuple(record for record in attempt.records if isinstance(record, Span))
    leased = max(manifest.started, manifest.leased or manifest.started)
    moments = [leased, end.ended if end else leased, *(span.started + span.seconds for span in spans)]
    return AttemptTimes(
        stage=manifest.stage,
        job=manifest.job,
        node=manifest.node,
        gpus=manifest.gpus,
        started=manifest.started,
        leased=leased,
        ended=max(moments),
        status=end.status if end else "incomplete",
        spans=spans,
        gpu_use=next((record for record in attempt.records if isinstance(record, GpuUse)), None),
    )
