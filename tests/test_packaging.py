"""The layers, the wheel, and the manual's agreement with the code."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

import fl_ris
from fl_ris.cli.commands import app
from fl_ris.cli.flags import help_text
from fl_ris.settings import GROUPS, Trials

# Each imports only those before it. Names on one line do not import each other.
LAYERS = """
_bridge errors arrays interrupts commands cgroups flower_internals envelopes
machine randomness tables plugins updates layout theory
geometry
settings
config channels protocol
schemes tasks runs
attacks plots
aggregators
montecarlo
checker forecast
server clients
engines
experiments
cli
"""
RANK = {name: rank for rank, line in enumerate(LAYERS.splitlines()) for name in line.split()}
FRAMEWORK_USERS = {
    "flwr": {"protocol", "envelopes", "flower_internals", "server", "clients", "engines"},
    "ray": {"engines"},
}


def sources():
    files = [f for top in ("fl_ris", "server", "clients") for f in (ROOT / top).rglob("*.py")]
    bridges = [ROOT / "fl_ris" / name for name in ("server", "clients")]
    return {
        str(f.relative_to(ROOT)).removeprefix("fl_ris/"): f
        for f in files
        if f.parent not in bridges
    }


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_go_one_way():
    wrong = []
    for name, file in sources().items():
        layer = name.split("/")[0].removesuffix(".py")
        for top, *inside in imports(file):
            is_upward = (
                top == "fl_ris" and inside and inside[0] != layer and RANK[inside[0]] >= RANK[layer]
            )
            if is_upward or layer not in FRAMEWORK_USERS.get(top, [layer]):
                wrong.append((name, top, *inside))
    assert not wrong


def test_the_wheel_holds_every_source_and_runs_beside_a_users_server_py(tmp_path):
    tree, site, home = tmp_path / "tree", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "docs"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", tree],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tree.glob("dist/*.whl"))) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".py")}
        assert f"fl_ris-{fl_ris.__version__}.dist-info/METADATA" in wheel.namelist()
        wheel.extractall(site)
    assert packed == {f"fl_ris/{name}": file.read_bytes() for name, file in sources().items()}

    (home / "clients").mkdir(parents=True)
    for own in ("server.py", "clients/__init__.py"):
        (home / own).write_text("raise SystemExit('the user\\'s own file was imported')")
    script = (
        f"import fl_ris.cli as c; assert c.__file__.startswith({str(site)!r}); "
        "raise SystemExit(c.main())"
    )
    command = [sys.executable, "-c", script, "--scheme", "I", "--rounds", "3"]
    ended = subprocess.run(
        command,
        cwd=home,
        env={"PYTHONPATH": str(site), "HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert "Engine  ray" in ended.stdout


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_manual_lists_every_setting_as_it_is_declared():
    manual = (ROOT / "docs/settings.md").read_text()
    for group in (*GROUPS, Trials):
        for name, field in group.model_fields.items():
            assert f"| `--{name.replace('_', '-')}` | {help_text(field)} |" in manual


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_exist_and_its_commands_parse(page):
    text = page.read_text()
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for line in re.findall(
        r"^(?:fl-ris|python run_sim.py) (.*)$", text.replace("\\\n", ""), re.MULTILINE
    ):
        app.parse_args(shlex.split(line, comments=True), exit_on_error=False)
