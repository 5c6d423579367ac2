"""Works out how a pipeline was written that has no record: by gpulane 0.1.0, or with its record lost."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace as changed
from difflib import SequenceMatcher
from pathlib import Path

from msgspec.structs import replace

from gpulane.init.needs import InImage
from gpulane.init.pipeline_files import Values, pipeline_files, template_values
from gpulane.model.config import Project
from gpulane.model.pipelines import PipelineOptions

FIRST_RELEASE = "0.1.0"

_STRING = r'"(?:[^"\\\n]|\\["\\/nrt])*"'


def options_in(texts: Mapping[str, str], options: PipelineOptions) -> PipelineOptions:
    """Reads the options of `gpulane init` back from the files. `options` holds the defaults."""
    text = "\n".join(texts.values())
    if not options.on_github:
        return replace(
            options,
            runner=_groovy_setting(text, "RUNNER"),
            rerun=bool(re.search(r"(?m)^@Field int RERUNS = [1-9]", text)),
            source=_groovy_setting(text, "SOURCE"),
            sha256=_groovy_setting(text, "SOURCE_SHA256"),
        )
    # Some jobs may have been given a runner of their own.
    labels = re.findall(
        r"""(?m)(?:runs-on: ["']?|job\.runner \|\| ')([\w.:/+=-]+)["']?(?: #.*| }})?$""", text
    )
    return replace(
        options,
        runner=Counter(labels).most_common(1)[0][0] if labels else options.runner,
        rerun=bool(re.search(r"run: .*gpulane publish .*--rerun", text)),
        source=_yaml_setting(text, "LANE_SOURCE: "),
        container=_yaml_setting(text, "image: ", " # zizmor"),
    )


def as_written(
    texts: Mapping[str, str], options: PipelineOptions, project: Project, top: Path
) -> dict[str, str]:
    """Returns the files as they most likely were before the user's edits."""
    values = _present(template_values(options, project, top), "\n".join(texts.values()))
    candidates = [pipeline_files(options, values, release) for release in (FIRST_RELEASE, "")]

    def likeness(name: str, candidate: Mapping[str, str]) -> float:
        return SequenceMatcher(None, texts[name].split("\n"), candidate.get(name, "").split("\n")).ratio()

    written = dict(candidates[0])
    for name in texts.keys() & candidates[1].keys():
        written[name] = max(candidates, key=lambda candidate: likeness(name, candidate)).get(name, "")
    return written


def _present(values: Values, text: str) -> Values:
    """Keeps of today's needs what the files have. All else in them then counts as the user's, and stays."""
    triggers, secrets = values["triggers"], values["secrets"]

    def listed(key: str, names: list[str]) -> list[str]:
        line = "".join(re.findall(rf"(?m)^ +{key}: \[.*", text))
        return [name for name in names if json.dumps(name, ensure_ascii=False) in line]

    def used(names: list[str]) -> list[str]:
        return [name for name in names if re.search(rf"secrets\.{name}\b|[vV]ariable: '{name}'", text)]

    return values | {
        "triggers": changed(
            triggers,
            branches=listed("branches", triggers.branches),
            tags=listed("tags", triggers.tags),
            labels=triggers.labels and "synchronize, labeled" in text,
            removed_labels=triggers.removed_labels and "labeled, unlabeled" in text,
            drafts=triggers.drafts and bool(re.search(r"ready_for_review|matrix\.draft", text)),
            schedules=[cron for cron in triggers.schedules if cron in text or "pipelineTriggers" in text],
        ),
        "secrets": changed(
            secrets, for_preparing=used(secrets.for_preparing), for_testing=used(secrets.for_testing)
        ),
        "submodules": values["submodules"] and "submodule" in text,
        "submodules_hold_tests": values["submodules_hold_tests"] and text.count("submodules: recursive") > 2,
        "in_image": values["in_image"]
        if "LANE_TOOLS/bin:" in text or "outputs.images" in text
        else InImage(tests=False, builds=False),
        "stops_early": values["stops_early"] and "pipeline stop" in text,
        "watches_queue": "pipeline watch" in text,
    }


def _groovy_setting(text: str, name: str) -> str:
    found = re.search(rf"(?m)^@Field String {name} = '((?:[^'\\]|\\.)*)'", text)
    return re.sub(r"\\(.)", r"\1", found[1]) if found else ""


def _yaml_setting(text: str, before: str, after: str = "") -> str:
    found = re.search(f"{before}({_STRING}){after}", text)
    return json.loads(found[1], strict=False) if found else ""
