import html
import json
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.worker.output import shortened
from gpulane.worker.redaction import Redactor, real_id
from gpulane.worker.secret_variables import is_secret

VALUE = "0123fake4567fake89abfakecdef"
SPELLINGS = [str, repr, ascii, json.dumps, html.escape, quote, quote_plus, shlex.quote]
awkward = st.text("ab'\"\\<&> /é$%", max_size=6).map(lambda middle: f"Qz1Qz2Qz3{middle}Wx4Wx5Wx6")


@pytest.mark.parametrize(
    "name",
    [
        "OPENAI_KEY",
        "DB_PASS",
        "GH_PAT",
        "HF_TOKEN_READ",
        "PGPASSWORD",
        "MYSQL_PWD",
        "npm_config__authToken",
        "SLACK_WEBHOOK_URL",
        "AWS_SECRET_ACCESS_KEY",
        "REGISTRY_PSW",
        "OPENAI_KEY_2",
        "GH_PAT_RELEASES",
    ],
)
def test_secret_names(name):
    assert is_secret(name, VALUE)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SSH_KEY_FILE", "id_ed25519"),
        ("SSH_KEY", "/home/ci/.ssh/id_ed25519"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "service-account.json"),
        ("TOKENIZERS_PARALLELISM", "disabled"),
        ("MAX_TOKENS", "100000000"),
        ("CACHE_KEY", VALUE),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("KEY_VALUE_DTYPE", "bfloat16"),
        ("PWD", "/builds/project"),
        ("GIT_AUTHOR_EMAIL", "dev1@example.invalid"),
        ("USE_TOKEN", "1"),
    ],
)
def test_plain_variables(name, value):
    assert not is_secret(name, value)


@given(awkward, st.sampled_from(SPELLINGS), st.integers(1, 30))
def test_no_spelling_survives_any_read_boundary(secret, spell, size):
    redactor = Redactor({"HF_TOKEN": secret})
    data = f"got {spell(secret)} and ghp_{VALUE}\nthen {spell(secret)}".encode()
    kept = b"".join(redactor.feed(data[at : at + size]) for at in range(0, len(data), size))
    kept += redactor.flush()
    assert kept.replace(b"'", b"").replace(b'"', b"") == b"got *** and ***\nthen ***"


@given(st.integers(6, 20), st.integers(6, 20))
def test_the_ends_of_a_truncated_secret_are_hidden(head, tail):
    text = Redactor({"HF_TOKEN": VALUE}).text(shortened(f"{VALUE} {VALUE}", head, tail))
    assert text.startswith("***\n")
    assert text.endswith("\n***")


def test_a_token_that_pytest_shortened_is_hidden_whole():
    assert Redactor({}).text("assert 'ghs_1234_eyJ...ZWQ.kkQcCS' == ''") == "assert '***' == ''"


def test_a_private_key_is_hidden_across_reads():
    redactor = Redactor({})
    lines = [b"-----BEGIN PRIVATE KEY-----\n", b"A" * 64 + b"\n", b"-----END PRIVATE KEY-----\n", b"next\n"]
    assert b"".join(map(redactor.feed, lines)) == b"-----BEGIN PRIVATE KEY-----***\nnext\n"


def test_a_password_in_a_variables_url_is_hidden_alone():
    redactor = Redactor({"INDEX": "https://ci:plain%21looking@index.invalid"})
    assert redactor.text("ci at index.invalid: plain!looking") == "ci at index.invalid: ***"


@pytest.mark.parametrize(
    "text", ["eos_token=2", "f(pad_token=tokenizer2.eos_token)", "token=self.token", "PASSWORD=${secret:PIN}"]
)
def test_code_is_stored_as_it_is(text):
    assert Redactor({}).text(text) == text


def test_ids_keep_their_names_and_stay_distinct():
    redactor = Redactor({"DB_PASS": "postgres", "A_TOKEN": VALUE, "B_TOKEN": "back\\slash"})
    parameters = ["postgres", VALUE, "back\\\\slash", "***", f"ghp_a{VALUE}", f"ghp_b{VALUE}", "ftp://a:b@c"]
    masked = [redactor.test_id(f"test_postgres.py::test_postgres[{each}]") for each in parameters]
    assert masked[0] == "test_postgres.py::test_postgres[${secret:DB_PASS}]"
    assert len(set(masked)) == len(parameters)
    assert not any(secret in "".join(masked) for secret in ("fake", "slash", "a:b"))
    assert list(map(redactor.test_id, masked)) == masked


def test_a_masked_id_selects_its_test_or_else_its_function(monkeypatch):
    monkeypatch.setenv("A_TOKEN", VALUE)
    assert real_id("a.py::test[${secret:A_TOKEN}-1]") == f"a.py::test[{VALUE}-1]"
    assert real_id("a.py::test[${secret:A_TOKEN:2}-1]") == "a.py::test"


@pytest.mark.parametrize("secret", [VALUE, 'it\'s $a "secret"'])
def test_a_command_works_by_naming_the_variable(secret):
    words = [f"--token={secret}", f"a b {secret}", secret]
    command = Redactor({"HF_TOKEN": secret}).command(shlex.join(["printf", "%s\\n", *words]))
    assert "fake" not in command
    assert "secret" not in command
    printed = subprocess.check_output(command, shell=True, env={"HF_TOKEN": secret}, text=True)
    assert printed.splitlines() == words
