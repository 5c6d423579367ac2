"""The parts of GitHub's replies and events that gpulane reads."""

from gpulane.util.data import Data

MAIN_WORKFLOW = "gpulane.yml"
REQUESTED_WORKFLOW = "gpulane-requested.yml"
GITHUB_QUEUE_SECONDS = 24 * 3600.0  # after which GitHub itself ends a job that no runner took


class User(Data, frozen=True):
    login: str


class Repository(Data, frozen=True):
    full_name: str


class Head(Data, frozen=True):
    sha: str


class Label(Data, frozen=True):
    name: str


class Ref(Data, frozen=True):
    ref: str = ""
    sha: str = ""
    repo: Repository | None = None


class Pull(Data, frozen=True):
    number: int
    head: Ref
    title: str = ""
    base: Ref = Ref()
    state: str = "open"
    draft: bool = False


class EventPull(Data, frozen=True):
    """A pull request as an event or a run lists it, which may leave out any part."""

    number: int = 0
    draft: bool = False
    labels: tuple[Label, ...] = ()
    head: Ref = Ref()
    base: Ref = Ref()


class Commit(Data, frozen=True):
    parents: tuple[Head, ...] = ()


class Comment(Data, frozen=True):
    id: int
    body: str = ""
    user: User | None = None  # None once the account is deleted
    created_at: str = ""
    html_url: str = ""

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""


class Issue(Data, frozen=True):
    number: int
    state: str
    title: str
    body: str | None = None
    user: User | None = None
    html_url: str = ""


class WorkflowRun(Data, frozen=True, kw_only=True):
    id: int
    head_sha: str
    name: str | None = None
    path: str = ""  # of its workflow
    created_at: str = ""
    display_title: str = ""
    workflow_id: int = 0
    run_number: int = 0
    run_attempt: int = 1
    event: str = ""
    status: str | None = None
    conclusion: str | None = None
    head_branch: str | None = None
    repository: Repository | None = None
    head_repository: Repository | None = None
    pull_requests: tuple[EventPull | None, ...] | None = None  # empty for a fork
    html_url: str = ""

    @property
    def workflow_file(self) -> str:
        return self.path.partition("@")[0].rpartition("/")[2]


class WorkflowJob(Data, frozen=True, kw_only=True):
    id: int
    run_id: int
    name: str
    status: str = ""
    conclusion: str | None = None
    labels: tuple[str, ...] = ()
    runner_name: str | None = None
    created_at: str | None = None
    started_at: str | None = None
    completed_at: str | None = None
    html_url: str | None = None
    check_run_url: str = ""


class MergeGroup(Data, frozen=True):
    base_ref: str = ""
    base_sha: str = ""


class Event(Data, frozen=True):
    pull_request: EventPull | None = None
    workflow_run: WorkflowRun | None = None
    merge_group: MergeGroup | None = None
    issue: dict[str, object] | None = None
    comment: Comment | None = None
    schedule: str = ""
    before: str = ""
