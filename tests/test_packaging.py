"""The layers, the wheel, and the manual's agreement with the code."""

import ast
import pydoc
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

import fl_ris
from fl_ris.cli.commands import app

DESIGN = (ROOT / "docs/design.md").read_text()
LAYERS = re.findall(r"^\| (\d+) \| (.*?) \|", DESIGN, re.MULTILINE)  # the page's own table
RANK = {name: int(rank) for rank, cell in LAYERS for name in re.findall(r"`(\w+)", cell)}
FRAMEWORK_USERS = {"flwr": {"messages", "server", "clients", "engines"}, "ray": {"engines"}}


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


def test_the_design_page_lists_every_room_and_few_modules_are_loose():
    assert {name.split("/")[0].removesuffix(".py") for name in sources()} == {*RANK, "__init__"}
    assert len(list((ROOT / "fl_ris").glob("*.py"))) <= 6


def test_imports_go_one_way():
    wrong = []
    for name, file in sources().items():
        layer = name.split("/")[0].removesuffix(".py")
        for top, *inside in imports(file) if layer != "__init__" else ():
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
        assert "fl_ris/py.typed" in wheel.namelist()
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


def test_the_generated_pages_are_current_and_hold_every_public_name():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    for path, text in generator["pages"]().items():
        assert path.read_text() == text, "run docs/generate.py"
    assert {*" ".join(generator["API_SECTIONS"].values()).split(), "theory"} == set(fl_ris.__all__)


def test_editors_see_the_names_that_python_does_and_help_explains_the_settings():
    assert {
        name[-1] for name in imports(ROOT / "fl_ris/__init__.py") if name[0] == "fl_ris"
    } == set(fl_ris.__all__)
    for documented in (fl_ris.Settings, fl_ris.train, fl_ris.sweep, fl_ris.mse):
        assert "rounds: Training rounds. [default: 500; cifar10: 2000;" in pydoc.render_doc(
            documented
        )


def test_the_table_of_symbols_names_what_its_files_hold():
    rows = re.findall(
        r"^\|.*\| `(.*?)` \| \[.*\]\((.*)\) \|$",
        (ROOT / "docs/symbols.md").read_text(),
        re.MULTILINE,
    )
    assert len(rows) > 30
    for name, file in rows:
        assert re.search(rf"\b{name.rpartition('.')[2]}\b", (ROOT / "docs" / file).read_text()), (
            name
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_links_exist_and_its_commands_parse(page):
    text = page.read_text()
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for line in re.findall(
        r"^(?:fl-ris|python run_sim.py) (.*)$", text.replace("\\\n", ""), re.MULTILINE
    ):
        app.parse_args(shlex.split(line, comments=True), exit_on_error=False)
