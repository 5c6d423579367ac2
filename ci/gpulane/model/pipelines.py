"""What `gpulane init` remembers of a pipeline that it wrote."""

from gpulane.util.data import SCHEMA_VERSION, Data

ACTION = ".github/actions/gpulane/action.yml"
WORKFLOWS = ".github/workflows"


class PipelineOptions(Data, frozen=True, kw_only=True):
    """All that shapes the files, besides the config."""

    engine: str
    folder: str = ""  # the project's root, from the top of the repository
    branch: str = "main"  # the default one
    runner: str = ""
    container: str = ""
    rerun: bool = False
    source: str = ""  # what pip installs
    sha256: str = ""  # of that, if it is a wheel in the repository
    jenkinsfile: str = ""

    @property
    def on_github(self) -> bool:
        return self.engine == "github"


class PipelineRecord(Data, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    gpulane: str  # its version
    options: PipelineOptions
    files: dict[str, list[str]]  # each one's lines as they were written, which shows the user's own edits
