import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.clients.jenkins.address import Address, is_under, parse_address
from gpulane.util.errors import InputError

ROOT = "https://ci.example.org/"
BRANCH = ("lab", "ops", "fix%2Fnan")


@pytest.mark.parametrize("root", [ROOT, "http://[::1]:8080/tools/jenkins/"])
@pytest.mark.parametrize(
    ("path", "job", "build"),
    [
        ("job/ops/12", ("ops",), "12"),
        ("job/ops/12/consoleFull#L7", ("ops",), "12"),
        ("job/ops//12/display/redirect?page=tests", ("ops",), "12"),
        ("job/ops/lastFailedBuild/console", ("ops",), "lastFailedBuild"),
        ("job/ops/", ("ops",), None),
        ("job/job/job/7/8/", ("job", "7"), "8"),
        ("job/night%20ops/3/testReport/job/x/", ("night ops",), "3"),
        ("view/GPU/view/job/job/ops/view/change-requests/job/PR-4/2/", ("ops", "PR-4"), "2"),
        ("me/my-views/view/all/job/ops/2/", ("ops",), "2"),
        ("user/ada/my-views/view/all/job/ops/2/", ("ops",), "2"),
        ("job/lab/job/ops/job/fix%252Fnan/5/stages/?selected-node=9", BRANCH, "5"),
        ("job/lab/job/ops/job/fix%2Fnan/5/", BRANCH, "5"),
        ("blue/organizations/jenkins/lab%2Fops/detail/fix%2Fnan/5/pipeline/31", BRANCH, "5"),
        ("blue/organizations/jenkins/lab%2Fops/detail/ops/5/tests", ("lab", "ops"), "5"),
        ("blue/organizations/jenkins/ops/activity", ("ops",), None),
        (
            "blue/rest/organizations/jenkins/pipelines/lab/pipelines/ops/branches/fix%252Fnan/runs/5/log/",
            BRANCH,
            "5",
        ),
    ],
)
def test_forms(root, path, job, build):
    assert parse_address(root + path) == Address(root, job, build)


def test_a_configuration_of_a_matrix_project():
    url = f"{ROOT}job/ops/label=mi300,py=3.12/4/"
    assert parse_address(f"{url}console").url == url


@pytest.mark.parametrize(
    "url",
    [ROOT, f"{ROOT}job/", f"{ROOT}view/a/", f"{ROOT}blue/organizations", f"{ROOT}job/a/../../job/b/1",
     "https://ci.example.org:port/job/a/1", "https://[/job/a/1", "ftp://ci.example.org/job/a/1", "job/a/1"],
)  # fmt: skip
def test_what_names_no_job(url):
    with pytest.raises(InputError):
        parse_address(url)


def test_a_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="JENKINS_API_TOKEN") as caught:
        parse_address("https://ada:hunter2@ci.example.org/job/a/1/")
    assert "hunter2" not in str(caught.value)


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda name: name not in (".", "..")))
def test_any_branch_survives_its_url(branch):
    build = Address(ROOT, ("ops", "main")).sibling(branch).at(3)
    assert parse_address(f"{build.url}console") == build
    assert build.name == f"ops/{branch} #3"


@pytest.mark.parametrize(
    ("url", "inside"),
    [
        ("https://CI.example.org:443/a/", True),
        ("https://ci.example.org/a/job/x", True),
        ("https://ci.example.org/ab/", False),
        ("https://ci.example.org/", False),
        ("http://ci.example.org/a/", False),
        ("https://ci.example.org:8443/a/", False),
        ("https://ci.example.org.example.net/a/", False),
    ],
)
def test_what_is_under_a_controller(url, inside):
    assert is_under(url, f"{ROOT}a") is inside
