from msgspec.structs import replace

from gpulane.pipeline.stopping import count_failures
from gpulane.report.formats.document import render_json
from support.cli import write_files
from support.publishing import finding, network, report


def test_only_blocking_faults_of_the_code_count(tmp_path):
    real = finding(tests=("test_a.py::test_x", "test_a.py::test_y"))
    reports = [report(real, network("a")), report(replace(real, blocking=False)), report(finding(tests=()))]
    files = {f"{number}/report.json": render_json(one) for number, one in enumerate(reports)}
    assert count_failures(write_files(tmp_path, files | {"torn/report.json": "{"})) == 3
