"""The manual's examples run, and its generated pages are current."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from zipfile import ZipFile

import pytest

import royalelearn as rl
from docs.generate import PAGES
from tests.support import ROOT, cli

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OF_1_0 = ZipFile(ROOT / "tests/stored/examples-1.0.zip")
"""That release's pages and notebooks that have examples, as commit a709d3b has them."""
QUICKER = [
    "--set=rollout.max_decisions=60",
    "--set=rollout.battles=4",
    "--set=rollout.table_size=2",
]
QUICKER += ["--set=ladder.candidate_every_env_steps=240", "--set=ladder.evaluation_share=0.5"]
QUICKER += [f"--set=ladder.gate.{name}_pairs=1" for name in ("max", "anchor", "pool")]


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == PAGES[name](), (
        "run docs/generate.py"
    )


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def blocks(text):
    return re.findall(r"^```(sh|python|toml)( file=\S+)?\n(.*?)^```", text, re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in MANUAL if blocks(p.read_text(encoding="utf-8"))], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    run_examples(page.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_1_0.namelist())
def test_the_examples_of_release_1_0_still_run(name, tmp_path):
    text = OF_1_0.read(name).decode()
    if name.endswith(".ipynb"):
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
        text = "".join(f"```python\n{''.join(cell['source'])}\n```\n" for cell in cells)
    run_examples(text, tmp_path, {"MPLBACKEND": "agg"})


def run_examples(page, tmp_path, variables=None):
    """Runs are made short, and `RUN` is the page's first."""
    script, length = "", 16 if "royalelearn gate" in page else 8  # a second gate has to end
    for language, file, text in blocks(page):
        if file:
            (tmp_path / file.partition("=")[2]).write_text(text)
        elif language == "python":
            script += text
        elif language == "toml":
            assert rl.config.override(rl.config.Config(), tomllib.loads(text)) != rl.config.Config()
        else:
            for line in text.splitlines():
                program, *words = shlex.split(line)
                assert program == "royalelearn"
                words += {
                    "train": [*QUICKER, f"--until-iterations={length}"],
                    "resume": [f"--until-iterations={length + 1}"],
                }.get(words[0], [])
                run = next(tmp_path.glob("runs/run-*"), None)
                cli(*(word.replace("RUN", str(run)) for word in words), cwd=tmp_path)
    (tmp_path / "page.py").write_text(script)
    subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, check=True, env=os.environ | (variables or {})
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebooks_run(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    shown = {
        kind
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for kind in output.get("data", {})
    }
    assert {"fork": "image/png", "tour": "text/html", "own_parts": "text/plain"}[path.stem] in shown


@pytest.mark.slow
def test_the_lowest_versions_that_we_declare_train_and_resume(tmp_path):
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    python = tmp_path / "venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    lowest = ["--python", python, "--resolution", "lowest-direct"]
    subprocess.run([*uv, "pip", "install", *lowest, "-r", ROOT / "pyproject.toml"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, "--no-deps", ROOT], check=True)

    def run(*words):
        return subprocess.check_output([python, *words], cwd=tmp_path, text=True)

    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (floor,) = (need.removeprefix("torch>=") for need in needs if need.startswith("torch"))
    assert run("-c", "import torch; print(torch.__version__)").startswith(f"{floor}.")
    run("-m", "royalelearn", "train", "--profile=smoke", "--until-iterations=6")
    (folder,) = (tmp_path / "runs").iterdir()
    resumed = run("-m", "royalelearn", "resume", "--run", folder, "--until-iterations=7")
    assert "iteration    7" in resumed
    run("-m", "royalelearn", "report", "--run", folder)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_trains_resumes_and_plays_outside_the_checkout(source, tmp_path):
    """Only the package is installed anew. Its dependencies are this environment's."""
    if source == "git" and not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("needs a git checkout")
    pip, site, empty = (
        [sys.executable, "-m", "pip", "-q"],
        tmp_path / "site-packages",
        tmp_path / "empty",
    )
    what = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (what,) = tmp_path.glob("royalelearn-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, what], check=True)
    empty.mkdir()
    there = {"cwd": empty, "env": {"PYTHONPATH": str(site)}}
    found = subprocess.check_output(
        [sys.executable, "-c", "import royalelearn as r; print(r.__file__)"],
        cwd=empty,
        env=os.environ | there["env"],
        text=True,
    )
    assert found.startswith(str(site))
    cli("train", "--profile", "smoke", "--until-iterations", 1, **there)
    (run,) = (empty / "runs").iterdir()
    assert "iteration    2" in cli("resume", "--run", run, "--until-iterations", 2, **there)
    assert "Verified" in cli("play", "--checkpoint", run, **there)
    assert 'device = "auto"' in cli("config", "--profile", "laptop", **there)
