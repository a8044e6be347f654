"""The built wheel, away from the checkout."""

import site
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

import tokgate
from projects import call, rows
from trainers import CHAT, ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel, which borrows only its dependencies from this one."""
    folder = tmp_path_factory.mktemp("wheel")
    call(ROOT, [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder])
    call(folder, [sys.executable, "-m", "venv", "--without-pip", "env"])
    python = folder / "env/bin/python"
    call(
        folder,
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"],
        *folder.glob("*.whl"),
    )
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder / "env"}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert str(packages) in call(folder, [python, "-c", "import tokgate; print(tokgate)"]).stdout
    return folder / "env/bin"


def test_init_and_run_give_the_demos_gate(installed, tmp_path):
    command = [installed / "tokgate"]
    call(tmp_path, command, "init")
    assert (tmp_path / "profiles/slurm/config.yaml").exists()
    assert "Gate passed" in call(tmp_path, command, "run", HF_HUB_OFFLINE="1").stdout
    assert (tmp_path / "results/report.html").exists()
    assert all(row["exact"] == row["documents"] > 0 for row in rows(tmp_path, "roundtrip"))
    folders = list(tmp_path.glob("results/tokenizers/*"))
    assert len(folders) == 6
    for tokenizer in map(tokgate.load, folders):
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": "Hi"}], add_generation_prompt=True
        )
        assert ids == [1, 4, *tokenizer.encode("Hi"), 5]
        assert tokenizer.decode([4, 5, 6], skip_special_tokens=False) == "".join(CHAT)

    (tmp_path / "config/config.yaml").write_text("mine")
    assert "already exists" in call(tmp_path, command, "init", check=False).stdout
    assert (tmp_path / "config/config.yaml").read_text() == "mine"


def test_the_conda_environment_repeats_the_pins():
    pins = (ROOT / "envs/requirements.txt").read_text().splitlines()
    assert yaml.safe_load((ROOT / "envs/environment.yaml").read_text())["dependencies"][-1] == {
        "pip": pins
    }
    assert not [path for path in ROOT.glob("envs/*") if "://" in path.read_text()]
