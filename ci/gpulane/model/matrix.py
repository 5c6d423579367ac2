"""A plan as a CI engine needs it: what to start, after what, and where."""

from gpulane.util.data import SCHEMA_VERSION, Data


class Slot(Data, frozen=True, kw_only=True):
    """One job of the CI engine. It holds several of the plan's only where the engine has too few."""

    name: str
    ids: tuple[str, ...]
    runner: tuple[str, ...]  # labels; empty: the pipeline's own runner
    image: str = ""  # the name of the image that the engine must start it in


class Lane(Data, frozen=True, kw_only=True):
    """Jobs that wait for one image or build, and for nothing else."""

    name: str
    prepare: tuple[str, ...]  # the targets whose images come first; empty: the jobs start at once
    build: bool = False  # whether a build follows the images
    build_image: str = ""  # the name of the image that the engine must start the build in
    jobs: tuple[Slot, ...] = ()


class Matrix(Data, frozen=True, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    plan: str  # its id
    images: tuple[Lane, ...]  # with no jobs: they push the images that several lanes would each build
    lanes: tuple[Lane, ...]
    draft: bool = False  # suites wait until the pull request is no draft
