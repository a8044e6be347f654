"""What `tokgate run` prints."""

import os
import pty
import re
import subprocess

import pytest

from projects import TOKGATE, edited, new_project, tiny_config, tokgate

pytestmark = pytest.mark.slow

MODEL = "results/tokenizers/t/meta.json"


@pytest.fixture
def project(tmp_path, text):
    return new_project(tmp_path, text, edited(tiny_config(), corpora__c__bytes="10MB"))


def test_a_file_gets_progress_then_warnings_then_the_verdict(project):
    output = tokgate(project, "run").stdout
    assert len(output.splitlines()) < 25
    assert "\x1b" not in output
    marks = ["19 jobs to run", "19 of 19 jobs done in", "tokgate: warning:", "Gate passed"]
    assert sorted(marks, key=output.index) == marks


def test_a_terminal_sees_what_is_running(project):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*TOKGATE, "run", MODEL], cwd=project, env=environment, **streams):
        os.close(theirs)
        seen = b""
        with (
            os.fdopen(ours, "rb", buffering=0) as terminal,
            pytest.raises(OSError),
        ):  # once it closes
            while True:
                seen += terminal.read(4096)
    assert re.search(rb"\d of 5 jobs done in \d+ s\s+corpus c \(\d+ s\)", seen)
    assert b"\x1b[2K" in seen  # lines are redrawn


def test_verbose_gives_snakemakes_own_output(project):
    output = tokgate(project, "run", "premiums", "--verbose").stdout
    assert "localrule premiums:" in output
    assert "jobs to run" not in output
