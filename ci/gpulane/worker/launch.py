"""The entry point: `python launch.py [session FD | rank FOLDER COMMAND... | ROLE ARGUMENTS...]`."""

import json
import os
import sys

# Not "gpulane.worker": the tests may import a gpulane of their own.
PACKAGE = "gpulane_worker"


def _is_in_workdir() -> bool:
    """Starts Python again in the suite's working folder, so that sys.path has nothing of the root."""
    workdir = os.environ.pop("_GPULANE_WORKDIR", None)
    os.environ.pop("_GPULANE_ROOT", None)  # it may be an outer gpulane's
    if root := os.environ.pop("_GPULANE_CAME_FROM", None):
        os.environ["_GPULANE_ROOT"] = root
    if not workdir:
        return True
    root = os.getcwd()
    try:
        os.chdir(workdir)
        os.environ.update(_GPULANE_CAME_FROM=root, PWD=os.getcwd())
        os.execv(sys.executable, [sys.executable, os.path.join(root, __file__)])
    except OSError:
        refusal = f"The project has no folder {workdir}, which is the suite's `workdir`"
        remedy = "Correct `workdir`, or make the folder in `setup`."
        print(json.dumps({"event": "ended", "status": 1, "refusal": refusal, "remedy": remedy}))
    return False


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        refusal = "Tests run under Python 3.10 or newer, and this is " + sys.version.split()[0]
        print(json.dumps({"event": "ended", "status": 1, "refusal": refusal}))
        return
    if not sys.argv[1:] and not _is_in_workdir():
        return
    folder = os.path.dirname(os.path.realpath(__file__))
    script_folder_on_path = sys.path[0] == folder
    if script_folder_on_path:
        del sys.path[0]

    import importlib.util

    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    role = importlib.import_module(PACKAGE + "." + (sys.argv[1] if sys.argv[1:] else "server"))
    if script_folder_on_path and not os.environ.get("_GPULANE_SAFE_PATH"):
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    role.main(sys.argv[2:])


if __name__ == "__main__":
    main()
