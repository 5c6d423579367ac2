"""The [image.NAME] and [build.NAME] tables of gpulane.toml."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from gpulane.config.container import ContainerTable
from gpulane.config.tables import Duration, Env, OneOrMore, Strings, Table, Text, VariableName, Version
from gpulane.model.images import BUNDLED_DOCKERFILES, NAMED_ARGUMENTS, BuildSpec, ImageSpec, Login, Refresh
from gpulane.model.project import Architecture
from gpulane.model.references import parse_reference

FindArchitecture = Callable[[str], Architecture]


def _repository(value: str) -> str:
    reference = parse_reference(value)
    if reference.tag or reference.digest:
        raise ValueError("must have no tag or digest, since gpulane makes the tag; or use `ref`")
    return value


def _ref(value: str) -> str:
    parse_reference(re.sub(r"\{\w+\}", "x", value))
    return value


def _inside_project(value: str) -> str:
    path = PurePosixPath(value)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f'"{value}" must name files inside the project, relative to its root')
    return value


def _all_inside_project(values: list[str]) -> list[str]:
    return [_inside_project(value) for value in values]


def _some_command(commands: list[str]) -> list[str]:
    if not commands:
        raise ValueError("must not be empty; give the command that builds the project")
    return commands


class LoginTable(Table):
    """The registry's credential, in place of Docker's own."""

    username: Text | None = None
    """The registry's user name."""
    username_env: VariableName | None = None
    """The variable that holds the user name, in place of `username`."""
    password_env: VariableName | None = None
    """The variable that holds the password or token."""
    password_command: Text | None = None
    """A shell command that prints a fresh password. It runs when there is none, or when one is refused."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.username is None) == (self.username_env is None):
            raise ValueError("give either `username` or `username_env`")
        if self.password_env is None and self.password_command is None:
            raise ValueError("give `password_env`, `password_command` or both")
        return self


class ImageTable(Table):
    """An image that jobs and builds run in. It has either `dockerfile` or `ref`."""

    dockerfile: Text | None = None
    """"rocm", "cuda" or "cpu" for a bundled Dockerfile, or the path of your own."""
    ref: Annotated[Text, AfterValidator(_ref)] | None = None
    """An existing image. `{arch}`, `{toolkit}`, `{python}` and `{torch}` are filled in."""
    context: Text | None = None
    """The folder that your Dockerfile copies from. Default: its own folder."""
    repository: Annotated[Text, AfterValidator(_repository)] | None = None
    """Where built images are looked for and pushed. Without it, each machine builds its own."""
    archs: Strings = []
    """Build one image for all these architectures, instead of one for each."""
    base: Text | None = None
    """The base image: the build argument BASE_IMAGE."""
    toolkit: Version | None = None
    """The version of ROCm or CUDA: the build argument TOOLKIT_VERSION."""
    python: Version | None = None
    """The version of Python: the build argument PYTHON_VERSION."""
    torch: Version | None = None
    """A version of torch, "latest", "nightly" or "none": the build argument TORCH_VERSION."""
    args: Env = {}
    """Other build arguments."""
    secrets: OneOrMore[VariableName] = []
    """Variables that `RUN --mount=type=secret,id=NAME` may read. This needs buildx."""
    refresh: Refresh | None = None
    """How often (by UTC) the base is pulled again and the image built with no cached layer."""
    timeout: Duration | None = None
    """The time limit for building it, without pulling and pushing."""
    login: LoginTable | None = None
    """The registry's credential. By default, Docker's own."""
    container: ContainerTable = ContainerTable()
    """How containers of this image run."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.dockerfile is None) == (self.ref is None):
            raise ValueError("give either `dockerfile`, to build an image, or `ref`, to use one that exists")
        for key in ("context", "repository", "base", "secrets", "refresh", "timeout"):
            if self.ref and getattr(self, key):
                raise ValueError(f"`{key}` is for built images, and does not go with `ref`; remove one")
        if self.context and self.dockerfile in BUNDLED_DOCKERFILES:
            raise ValueError("the bundled Dockerfiles copy nothing, so remove `context`")
        if self.login and not (self.ref or self.repository):
            raise ValueError("`login` is for the registry of `repository` or `ref`; give one of them")
        for key, argument in NAMED_ARGUMENTS.items():
            if argument in self.args:
                raise ValueError(f"set `{key}` instead of `args.{argument}`")
        return self

    @model_validator(mode="after")
    def _password_stays_outside(self) -> Self:
        password = self.login.password_env if self.login else None
        if password in (*self.container.pass_env, *self.container.secrets):
            raise ValueError(
                f"{password} is the registry's password, which tests must not see; remove it from `container`"
            )
        return self

    def to_spec(self, name: str, find_architecture: FindArchitecture) -> ImageSpec:
        named = {argument: getattr(self, key) for key, argument in NAMED_ARGUMENTS.items()}
        return ImageSpec(
            name=name,
            archs=tuple(map(find_architecture, self.archs)),
            ref=self.ref,
            dockerfile=self.dockerfile,
            context=self.context,
            repository=self.repository,
            args={**self.args, **{argument: value for argument, value in named.items() if value}},
            secrets=tuple(self.secrets),
            refresh=self.refresh,
            timeout=self.timeout,
            login=Login(**self.login.model_dump()) if self.login else None,
            container=self.container.to_options(),
        )


class BuildTable(Table):
    """A build of the project. It runs with no GPU, and hands its artifacts to the jobs."""

    run: Annotated[Strings, AfterValidator(_some_command)]
    """The shell commands that build. Each starts in the project's root."""
    image: Text | None = None
    """The image to build in. Default: the target's, or else the host."""
    archs: Strings = []
    """Build once for all these architectures, instead of once for each."""
    artifacts: Annotated[Strings, AfterValidator(_all_inside_project)] = []
    """Globs of the files or folders that the jobs need. Each must match."""
    install: Strings = []
    """Shell commands that each job runs once the artifacts are in place."""
    env: Env = {}
    """Variables for the build."""
    timeout: Duration | None = None
    """The time limit for the build."""
    rewrites: Strings = []
    """Patterns of sources that the build changes, as hipify does. Such changes cause no rebuild."""
    allow_no_gpu_code: bool = False
    """Accept artifacts with no GPU code, such as a wheel that compiles on first use."""

    def to_spec(self, name: str, find_architecture: FindArchitecture) -> BuildSpec:
        return BuildSpec(
            name=name,
            archs=tuple(map(find_architecture, self.archs)),
            image=self.image,
            run=tuple(self.run),
            artifacts=tuple(self.artifacts),
            install=tuple(self.install),
            env=dict(self.env),
            rewrites=tuple(self.rewrites),
            allow_no_gpu_code=self.allow_no_gpu_code,
            timeout=self.timeout,
        )
