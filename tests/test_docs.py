import importlib.util
import inspect
import re

import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.lookup.expressions.functions import FUNCTIONS
from support.paths import DOCS, REFERENCE, ROOT

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
STALE = "run python docs/generate.py"


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def generate():
    spec = importlib.util.spec_from_file_location("generate", DOCS / "generate.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def words(text):
    """Less the fractions and sparklines, which follow the machine's rounding."""
    return re.sub(r"-?\d*\.\d+(e[-+]\d+)?|\de-\d+|[▁-█]", " ", text).split()


def test_the_command_reference_is_current(generate):
    assert read(generate.COMMAND_REFERENCE) == generate.command_reference(), STALE


def test_the_picture_is_current(generate):
    def text_of(svg):
        return words(re.sub(r"<style>.*</style>|<[^>]*>|&#160;", " ", svg, flags=re.S))

    assert text_of(read(DOCS / "session.svg")) == text_of(generate.session_picture()), STALE


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```console" in read(p)], ids=lambda p: p.stem
)
def test_the_readme_and_the_tutorials_show_what_their_commands_print(page, generate):
    assert words(read(page)) == words(generate.with_real_output(read(page))), STALE


def test_the_python_example_runs():
    example = re.search(r"```python\n(.*?)```", read(REFERENCE / "python-api.md"), re.S)[1]
    names = {}
    exec(example, names)
    assert names["hidden"].shape == (2, 5)


def test_the_documented_methods_and_their_arguments_exist():

    table = read(REFERENCE / "python-api.md").partition("| Group | Methods |")[2]
    calls = re.findall(r"`(\w+)\((.*?)\)`", table)
    assert len(calls) > 50
    for name, arguments in calls:
        parameters = inspect.signature(getattr(Session, name)).parameters
        assert set(re.findall(r"(?:^|, )\*?(\w+)", arguments)) <= set(parameters), name


def test_every_function_of_expressions_is_documented():
    table = (
        read(REFERENCE / "expressions.md").partition("| Kind | Functions |")[2].partition("##")[0]
    )
    assert set(re.findall(r"`(\w+)`", table)) - {"axis", "keepdims"} == set(FUNCTIONS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = read(ROOT / "README.md")
    assert [page for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []
