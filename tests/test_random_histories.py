"""Whatever happens to a project, a pass means the gate that a clean build would give.

Each history is a seeded series of edits and accidents. `tokgate gate` is asked after every one of
them, and `tokgate run` after every few.
"""

import os
import re
import shutil
from collections import Counter
from contextlib import suppress
from glob import glob
from pathlib import Path
from random import Random

import pytest

from object_store import ObjectStore
from projects import (
    SNAKEMAKE,
    call,
    edited,
    hashes,
    jobs_started,
    kill_after_jobs,
    new_project,
    overwrite,
    start,
    tiny_config,
    tokgate,
    write_config,
)
from sampletext import sentences, write_lines
from tokgate import TokgateError, read_windows

pytestmark = pytest.mark.slow

HISTORIES = int(os.environ.get("TOKGATE_TEST_HISTORIES", 3))
GATE, PACK_GATE = "results/gate.parquet", "results/pack_gate.parquet"

# Each setting goes back and forth between its first value and this one.
SETTINGS = {
    "seed": 7,
    "vocab_size": 550,
    "corpora__c__bytes": "20kB",
    "tokenizers__t__options": {"nope": 1},  # its job fails
    "tokenizers__more": {"flavor": "extend", "base": "t", "corpus": "c", "add": 20},
    "datasets__sample__holdout": 0.2,
    "datasets__big__parts": 2,
    "datasets__big__tokens": 1000,
    "datasets__grows__part_bytes": "4kB",
    "datasets__grows__decontaminate": True,
    "gate__max_unk_rate": 0,
    "gate__max_parity": 0.5,  # the gate fails
}
SOURCES = ["train/en.txt", "train/zh.txt", "dev/ar.txt", "eval/ar.txt", "blobs/1.txt", "far/2.txt"]


OWN_RULES = f"""
module study:
    snakefile: {SNAKEMAKE[-1]!r}

use rule * from study as tokgate_*

rule clean:
    input: "raw.txt"
    output: "data/train/zh.txt"
    shell: "cp {{input}} {{output}}"

rule train:
    input: "results/gate.passed", "results/tokenizers/t/sp.model", "results/packed/sample/t/zh"
    output: "model"
    shell: "cat {{input[1]}} {{input[2]}}/*.bin > {{output}}"
"""


def base_config(folder):
    """Only the target `pack` builds the datasets of linked files."""
    big = {"text": {"path": f"{folder}/{{lang}}/*/*.txt"}, "languages": ["en"], "gate": False}
    grows = big | {"part_bytes": "12kB", "tokens": 1000}
    return edited(tiny_config(), datasets__big=big | {"parts": 3}, datasets__grows=grows)


def with_links(text, folder):
    """A copy of the text, with a pool in which one file and one folder are links."""
    shutil.copytree(text, folder, dirs_exist_ok=True)
    for name in "pool/en/a/0", "blobs/1", "far/2":
        write_lines(folder / f"{name}.txt", sentences("en", 100, name))
    (folder / "pool/en/a/1.txt").symlink_to("../../../blobs/1.txt")
    (folder / "pool/en/b").symlink_to("../../far")
    return folder


def products(folder, gate):
    """A gate's table, and for that of `pack` the shards that it vouches for."""
    names = ("packed/big/t/en/", "packed/grows/t/") if gate == PACK_GATE else ()
    shards = {name: value for name, value in hashes(folder).items() if name.startswith(names)}
    return (folder / gate).read_bytes(), shards


class CleanBuilds:
    def __init__(self, folders, text):
        self.folders, self.text, self.gates = folders, with_links(text, folders.mktemp("data")), {}
        self.first = self.build(base_config("data/pool"), self.text)
        tokgate(self.first, "gate")

    def build(self, config, data):
        folder = new_project(self.folders.mktemp("clean"), data, config)
        tokgate(folder, "run", GATE, PACK_GATE, "--keep-going", status=None)
        self.gates[self.state(config, data)] = {
            gate: products(folder, gate)
            for gate in (GATE, PACK_GATE)
            if tokgate(folder, "gate", gate, status=None).returncode == 0
        }
        return folder

    def passing(self, config, data):
        """The products of each gate that a clean build passes."""
        if self.state(config, data) not in self.gates:
            shutil.rmtree(self.build(config, data))
        return self.gates[self.state(config, data)]

    def state(self, config, data):
        files = sorted(data.glob("pool/en/*/[!.]*.txt"))
        pool = [(path.relative_to(data), path.read_bytes()) for path in files]
        return repr(config), *pool, *((data / name).read_bytes() for name in SOURCES)


class History:
    def __init__(self, folder, clean, seed, store):
        self.folder, self.clean, self.random = folder, clean, Random(seed)
        self.settings, self.story, self.answers = set(), [], Counter()
        self.pool = self.random.choice(["data/pool", f"file://{folder}/data/pool", "s3://pool"])
        self.store, self.readers, self.has_lost_records = store, [], False
        shutil.copytree(clean.first, folder, symlinks=True)
        write_config(folder, self.config())

    def config(self, pool=None):
        changes = {key: SETTINGS[key] for key in sorted(self.settings)}
        return edited(base_config(pool or self.pool), **changes)

    def pick_result(self, root=None):
        """First a kind, so that the many shards and tables do not crowd out the rest."""
        results = (root or self.folder) / "results"
        kinds = [path for path in sorted(results.iterdir()) if path.is_dir() or path.stem == "gate"]
        kind = self.random.choice([*kinds, results])
        files = sorted(path for path in kind.rglob("*") if path.is_file()) or [kind]
        return self.random.choice(files)

    def edit_config(self):
        key = self.random.choice(sorted(SETTINGS))
        self.settings ^= {key}
        write_config(self.folder, self.config())
        return key

    def edit_source(self):
        """The size stays, and so may the date."""
        path = self.folder / "data" / self.random.choice(SOURCES)
        good = path.read_bytes().translate(bytes.maketrans(b".!", b"!."))
        data = good if self.random.random() < 0.8 else b"\xff" + good[1:]  # its job fails
        backdated = self.random.random() < 0.6
        (overwrite if backdated else type(path).write_bytes)(path, data)
        return path, ("backdated" if backdated else ""), ("broken" if data != good else "")

    def undo_edits(self):
        self.settings.clear()
        write_config(self.folder, self.config())
        shutil.rmtree(self.folder / "data")
        shutil.copytree(self.clean.text, self.folder / "data", symlinks=True)

    def edit_links(self):
        """Add a link, or a hidden one, or take it away again."""
        name, target = self.random.choice(
            [("a/3.txt", "../../../far/2.txt"), ("a/.4.txt", "0.txt"), ("c", "../../blobs")]
        )
        path = self.folder / "data/pool/en" / name
        path.unlink() if path.is_symlink() else path.symlink_to(target)
        return path

    def grow_or_shrink(self):
        """Add a file to an old or a new folder, add lines to one, or delete one."""
        name = self.random.choice(["a/5.txt", "a/6.txt", "new/0.txt", "new/1.txt"])
        path = self.folder / "data/pool/en" / name
        if path.exists() and self.random.random() < 0.6:
            path.unlink()
            return path, "deleted"
        lines = self.random.choice([20, 100, 400])
        return write_lines(path, sentences("en", lines, name)), lines

    def edit_during_a_run(self):
        """A source is wrong from the start of some job, until a later one or the end of the run."""
        path = self.folder / "data" / self.random.choice(SOURCES)
        good, first = path.read_bytes(), self.random.randint(1, 12)
        bad = self.random.choice([good[: len(good) // 3].rpartition(b"\n")[0], good.swapcase()])
        last = first + self.random.choice([1, 3, 100])
        forced = ["--forcerun", self.random.choice(["parallel", "corpus", "plan", "stage", "part"])]
        with start(self.folder, PACK_GATE, *forced, forked=True) as run:
            for jobs in jobs_started(run):
                if jobs in (first, last):
                    overwrite(path, bad if jobs == first else good)
                    self.answers["edits during a run"] += jobs == first
        if path.read_bytes() != good:
            overwrite(path, good)
        return path, first, last, forced

    def delete_result(self):
        path = self.pick_result()
        if self.random.random() < 0.3 and path.parent.name != "results":
            path = path.parent
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        return path

    def alter_result(self):
        path = self.pick_result()
        if data := path.is_file() and bytearray(path.read_bytes()):
            at = self.random.randrange(len(data))
            data[at] ^= 1
            overwrite(path, data if self.random.random() < 0.6 else data[:at])
        return path

    def restore_old_results(self):
        """From a backup of the first build: one file, or its folder."""
        old = self.pick_result(self.clean.first)
        path = self.folder / old.relative_to(self.clean.first)
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.random.random() < 0.5 and old.is_file():
            return shutil.copy2(old, path)
        return shutil.copytree(old.parent, path.parent, dirs_exist_ok=True)

    def damage_a_cache(self):
        files = sorted(
            path for path in self.folder.glob("results/.cache/**/*.json") if path.is_file()
        )
        for path in self.random.sample(files, min(len(files), 5)):
            data = bytearray(path.read_bytes() or b" ")
            data[self.random.randrange(len(data))] ^= 1
            path.write_bytes(data)

    def open_a_reader(self):
        name = self.random.choice(["sample/t", "big/t/en", "grows/t"])
        with suppress(TokgateError, OSError):  # it is not there, or is damaged
            windows = read_windows(self.folder / "results/packed" / name, 64)
            self.readers.append((windows, [each["input_ids"].tolist() for each in windows]))
        return name

    def check_readers(self):
        for windows, before in self.readers:
            for index in range(0, len(before), 7):
                with suppress(TokgateError):
                    assert windows[index]["input_ids"].tolist() == before[index], self
                    self.answers["windows read again"] += 1

    def upload(self):
        """Make the object store hold what a glob finds in the pool."""
        pool = self.folder / "data"
        names = glob("pool/en/*/*.txt", root_dir=pool)  # noqa: PTH207
        self.store.mirror({name: (pool / name).read_bytes() for name in names})

    def delete_snakemakes_records(self):
        shutil.rmtree(self.folder / ".snakemake", ignore_errors=True)

    def run_in_part(self):
        rule = self.random.choice(["corpus", "train_sentencepiece", "part"])
        done = tokgate(self.folder, "run", GATE, "--until", rule, status=None)
        assert "Gate passed" not in done.stdout
        assert (done.returncode == 0) == (
            "none of the requested targets is a gate" in done.stdout
        ), self
        return rule

    def run_own_rules(self):
        """One of them may have to make a source again, and the other trains after the gate."""
        source, raw = self.folder / "data/train/zh.txt", self.folder / "raw.txt"
        lines = (self.clean.text / "train/zh.txt").read_bytes().splitlines(keepends=True)
        if is_edited := not raw.exists() or self.random.random() < 0.6:
            raw.write_bytes(b"".join(lines[: self.random.choice([700, 900])]))
        (self.folder / "own.smk").write_text(OWN_RULES)
        flags = ["model", "-s", "own.smk", "-j2", "--scheduler", "greedy", "--rerun-incomplete"]
        done = call(self.folder, SNAKEMAKE[:3], *flags, check=False)
        self.story.append(done.stdout[-1500:])
        self.answers["own rules trained"] += done.returncode == 0
        is_stopped = self.has_lost_records and "To accept the change" in done.stdout
        assert is_stopped or (done.returncode == 0) == (GATE in self.expected()), self
        if done.returncode == 0:
            assert not is_edited or source.read_bytes() == raw.read_bytes(), self
            assert self.ask("gate", GATE).returncode == 0, self
            read = ["results/tokenizers/t/sp.model", "results/packed/sample/t/zh/*.bin"]
            files = [path for pattern in read for path in sorted(self.folder.glob(pattern))]
            assert (self.folder / "model").read_bytes() == b"".join(map(Path.read_bytes, files)), (
                self
            )
        return is_edited

    def kill_a_run(self):
        edit = self.random.choice([self.edit_config, self.edit_source])()
        jobs, delay = self.random.randint(1, 8), self.random.uniform(0, 0.9)
        killed = kill_after_jobs(self.folder, jobs, delay, GATE)
        self.answers["kills"] += killed
        shutil.rmtree(self.folder / ".snakemake/locks", ignore_errors=True)
        return edit, jobs, delay, killed

    def move(self):
        moves = [self.edit_config, self.edit_source, self.delete_result, self.alter_result] * 2
        moves += [self.kill_a_run, self.restore_old_results, self.delete_snakemakes_records]
        moves += [self.edit_links, self.edit_during_a_run] * 2 + [self.grow_or_shrink] * 5
        moves += [self.run_own_rules, self.open_a_reader] * 4 + [self.damage_a_cache] * 2
        move = self.random.choice([*moves, self.run_in_part, self.undo_edits])
        self.story.append(f"{move.__name__}: {move()}")
        if move in (self.delete_result, self.alter_result, self.restore_old_results):
            self.has_lost_records = True
            self.readers.clear()  # they are safe from tokgate, and not from edits in place
        self.check_readers()
        self.upload()

    def ask(self, command, gate, *flags):
        done = tokgate(self.folder, command, gate, *flags, status=None)
        passed = done.returncode == 0
        self.story.append(f"{command} {gate}: {done.stdout[-600:]}")
        self.answers[f"{command} {gate} {'passed' if passed else 'did not'}"] += 1
        assert "Traceback" not in done.stdout, self
        assert "unexpected" not in done.stdout, self
        assert passed == ("Gate passed" in done.stdout), self
        if passed:
            assert gate in self.expected(), self
            found, expected = products(self.folder, gate), self.expected()[gate]
            assert self.comparable(*found) == self.comparable(*expected), self
        return done

    def comparable(self, table, shards):
        """A clean build reads the pool from a folder, so its origins do not name a URL.

        The manifests have the origins' digests, and blend.json repeats the manifests.
        """
        ends = "origins.parquet", "dropped.parquet", "manifest.json", "blend.json"
        differ = ends if "://" in self.pool else ()
        return table, {name: name.endswith(differ) or value for name, value in shards.items()}

    def expected(self):
        return self.clean.passing(self.config("data/pool"), self.folder / "data")

    def run(self):
        """Refusing everything would be safe too, so a run has to pass where a clean one does."""
        gate = self.random.choice([GATE, PACK_GATE])
        done = self.ask("run", gate)
        for _ in range(3):  # without its proof, a result cannot show that the user has edited it
            if self.has_lost_records and (flags := re.search("`(--forcerun .*?)`", done.stdout)):
                self.answers["stops"] += 1
                done = self.ask("run", gate, *flags[1].split())
        self.check_readers()
        assert not (done.returncode and gate in self.expected()), self

    def __repr__(self):
        return "\n".join(self.story)


@pytest.fixture(scope="module")
def clean(tmp_path_factory, text):
    return CleanBuilds(tmp_path_factory, text)


@pytest.fixture
def store(monkeypatch):
    with ObjectStore() as store:
        for name, value in store.environment.items():
            monkeypatch.setenv(name, value)
        yield store


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_pass_means_the_gate_of_a_clean_build(clean, tmp_path, seed, store):
    history = History(tmp_path / "project", clean, seed, store)
    history.upload()
    history.open_a_reader()
    for _ in range(2):
        for _ in range(history.random.randint(1, 4)):
            history.move()
            history.ask("gate", GATE)
            history.ask("gate", PACK_GATE)
        history.run()
    print("history", seed, dict(history.answers))
