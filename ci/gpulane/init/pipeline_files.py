"""Makes the text of a pipeline's files, from the config and the options of `gpulane init`."""

import math
from pathlib import Path
from typing import Any

from gpulane.init.needs import (
    check_labels,
    in_image_needs,
    may_test_submodules,
    secrets_of,
    triggers_of,
    watches_queue,
)
from gpulane.init.survey import submodules
from gpulane.init.templates import render
from gpulane.model.config import Project
from gpulane.model.pipelines import ACTION, WORKFLOWS, PipelineOptions

_WORKFLOWS = ("gpulane.yml", "gpulane-lane.yml", "gpulane-publish.yml")
_FOR_COMMENTS = ("gpulane-comment.yml", "gpulane-requested.yml")

Values = dict[str, Any]


def template_values(options: PipelineOptions, project: Project, top: Path) -> Values:
    check_labels(project, on_github=options.on_github)
    modules = [top / path for path in submodules(top)]
    return {
        "container": options.container,
        "folder": options.folder,
        "in_image": in_image_needs(project),
        "queue_minutes": math.ceil(project.queue_timeout / 60),
        "rerun": options.rerun,
        "runner": options.runner,
        "secrets": secrets_of(project, on_github=options.on_github),
        "source": {"requirement": options.source, "sha256": options.sha256},
        "stops_early": project.max_failures is not None,
        "submodules": bool(modules),
        "submodules_hold_tests": may_test_submodules(project, top / options.folder, modules),
        "triggers": triggers_of(project, options.branch),
        "watches_queue": watches_queue(project),
    }


def pipeline_files(options: PipelineOptions, values: Values, release: str = "") -> dict[str, str]:
    """Returns each file's text, by its path in the repository. `release` chooses older templates."""
    templates = {options.jenkinsfile: "Jenkinsfile"}
    if options.on_github:
        queue = ("gpulane-queue.yml",) if values["watches_queue"] else ()
        names = _WORKFLOWS if release else (*_WORKFLOWS, *_FOR_COMMENTS, *queue)
        templates = {
            ACTION: "github/action.yml",
            **{f"{WORKFLOWS}/{name}": f"github/{name}" for name in names},
        }
    return {name: render(template, values, release) for name, template in templates.items()}
