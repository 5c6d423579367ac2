"""The parts of GitHub's replies and events that gpulane reads."""

from gpulane.util.data import Data


class User(Data, frozen=True):
    login: str


class Repository(Data, frozen=True):
    full_name: str


class Head(Data, frozen=True):
    sha: str


class Pull(Data, frozen=True):
    number: int
    head: Head
    title: str = ""


class PullNumber(Data, frozen=True):
    number: int


class Commit(Data, frozen=True):
    sha: str
    parents: tuple[Head, ...] = ()


class Comment(Data, frozen=True):
    id: int
    body: str = ""
    user: User | None = None  # None once the account is deleted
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
    display_title: str = ""
    workflow_id: int = 0
    run_number: int = 0
    run_attempt: int = 1
    event: str = ""
    status: str | None = None
    conclusion: str | None = None
    head_branch: str | None = None
    head_repository: Repository | None = None
    pull_requests: tuple[PullNumber | None, ...] | None = None  # empty for a fork
    html_url: str = ""


class WorkflowJob(Data, frozen=True, kw_only=True):
    id: int
    run_id: int
    name: str
    run_attempt: int = 1
    conclusion: str | None = None
    started_at: str | None = None
    completed_at: str | None = None
    html_url: str | None = None
    check_run_url: str = ""
