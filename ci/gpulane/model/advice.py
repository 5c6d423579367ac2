"""What to do about each cause, and who should do it."""

from gpulane.model.findings import Verdict

_ACTIONS = {
    "infra/registry-auth": "CI owner: renew the registry credentials, or give them access to the image.",
    "infra/rate-limit": "Retry once the limit resets. CI owner: authenticate, or use a mirror or cache.",
    "infra/image-missing": "CI owner: check the image's name and tag, and that it was built and pushed.",
    "infra/network": "Retry. If it recurs, CI owner: check the service and the machine's route to it.",
    "infra/credentials": "CI owner: renew the credentials, or give them the permission that they lack.",
    "infra/disk-full": "Machine owner: free disk space. A retry on another machine can pass.",
    "infra/container-runtime": "Machine owner: check the container engine. A retry elsewhere can pass.",
    "infra/gpu-unavailable": "Machine owner: check the driver and the job's access to the GPUs.",
    "infra/gpu-hardware": "Machine owner: take the machine out of service, and check it. Retry elsewhere.",
    "infra/agent-lost": "Retry. If it recurs, machine owner: find out why the agent went away.",
    "infra/no-runner": "CI owner: correct the `runner` labels, or add runners that have them.",
    "infra/workspace": "Machine owner: clean the workspace. A retry in a fresh one can pass.",
    "infra/scheduler": "Retry. If it recurs, cluster owner: check the queue, its quotas and its nodes.",
    "test/assertion": "Author: reproduce the failed check, then fix the code or the expectation.",
    "test/exception": "Author: reproduce the error and fix it, starting from the innermost frame.",
    "test/crash": "Author: reproduce the crash under a debugger or sanitizer.",
    "test/timeout": "Author: find what hangs or became slow. Raise the limit only if the time is justified.",
    "test/oom": "Author: use less memory, or run the test with fewer others beside it.",
    "test/import": "Author: fix the import, or add the missing dependency to the environment.",
    "test/regression": "Author: undo the regression, or update the baseline if it is intended.",
    "build/compile": "Author: fix the first compiler error; later ones often follow from it.",
    "build/link": "Author: define the missing symbol, or fix the libraries that are linked.",
    "build/configure": "Author: fix the build's configuration or its dependencies.",
    "build/lint": "Author: run the linter, formatter or type checker, and fix what it reports.",
    "build/oom": "Author or CI owner: run fewer compile jobs at once (MAX_JOBS), or add memory.",
    "build/timeout": "Author or CI owner: find what slowed the build (a cold cache?), or raise the limit.",
    "cancelled": "Nothing to fix. Run it again if the result is still wanted.",
}
_UNEXPLAINED = "Author: read the log around the evidence. Treat it as a real failure until it is explained."

# Until someone acts, these fail alike on every machine.
_LASTING = ("registry-auth", "image-missing", "credentials", "no-runner")


def default_action(verdict: Verdict, cause: str | None) -> str:
    return _ACTIONS.get(f"{verdict}/{cause}") or _ACTIONS.get(verdict, _UNEXPLAINED)


def default_retryable(verdict: Verdict, cause: str | None) -> bool:
    return verdict == "infra" and cause not in _LASTING
