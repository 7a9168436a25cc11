"""Runs the examples in the docs, and compares their output with the output that each page shows.

Every `python` and `sh` block of a page runs, in order, unless `<!-- not run -->` is the line before it. A `text` block
directly after one is its output; without one, only success is checked. `make docs-output` rewrites those blocks.
"""

import io
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from tests.cli.runner import run_in_process
from tests.servers import Server, find_free_port

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```(?P<language>python|sh)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
# A line that needs no shell. Running it in process saves 1 to 2 CPU seconds of imports.
SIMPLE_COMMAND = re.compile(r"^(svmd [\w ./:-]+(?: > /dev/null)?\n|python [\w/]+\.py\n)", re.MULTILINE)
# Output that depends on the clock, or on the processor's rounding.
VARYING = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|in [\d.]+ s|KKT gap \S+|([\d,]+ support vectors, )?[\d,]+ bytes")
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?=%)|-?\d+\.\d+)")  # A percentage or a decimal. Other integers must be equal.
NUMBER_TOLERANCE = 0.011  # One step in a number that is printed to two places, or one percentage point.


def split_numbers(text):
    """Return the text between the numbers, and the numbers, with percentages as fractions."""
    parts = NUMBER.split(" ".join(VARYING.sub("", text).split()))
    words = parts[::2]
    pairs = zip(parts[1::2], words[1:], strict=True)
    return words, [float(number) / (100 if suffix.startswith("%") else 1) for number, suffix in pairs]


def is_equivalent(shown, printed):
    """Return whether two outputs are equal, apart from times, spacing and last digits."""
    shown_words, shown_numbers = split_numbers(shown)
    printed_words, printed_numbers = split_numbers(printed)
    return shown_words == printed_words and shown_numbers == pytest.approx(printed_numbers, abs=NUMBER_TOLERANCE)


def run_python(code, namespace):
    with redirect_stdout(io.StringIO()) as stdout:
        exec(code, namespace)
    return stdout.getvalue()


def run_shell(script):
    """Run a `SIMPLE_COMMAND` in this process, or any other script in a shell. Return its output."""
    if not SIMPLE_COMMAND.fullmatch(script):
        process = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert process.returncode == 0, script + process.stdout
        return process.stdout
    command, redirection, _ = script.partition(" > /dev/null")
    program, *arguments = command.split()
    if program == "python":
        return run_python(Path(arguments[0]).read_text(), {"__name__": "__main__"})
    process = run_in_process(arguments)
    assert process.returncode == 0, script + process.stderr
    return process.stderr + ("" if redirection else process.stdout)


def run_example(example, namespace, http_port):
    """Run an example, and return its output."""
    if example["language"] == "python":
        return run_python(example["code"], namespace)
    script = example["code"].replace("127.0.0.1:8080", f"127.0.0.1:{http_port}")
    return "".join(run_shell(part) for part in SIMPLE_COMMAND.split(script) if part)


@pytest.fixture(scope="module")
def empty_server(tmp_path_factory):
    """The pages show version numbers, so no other test may have used their models' names."""
    with Server(tmp_path_factory.mktemp("docs") / "data", http_port=find_free_port()) as running:
        yield running


GUIDES = [
    "tutorial",
    "tables",
    "sdk",
    "text",
    "large-data",
    "explaining",
    "exporting",
    "http",
    "migrating",
    "files",
    "tuning",
]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{guide}.md" for guide in GUIDES)])
def test_the_examples_print_what_the_page_shows(page, empty_server, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SVMD_SERVER", empty_server.target)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    is_rewriting = "REWRITE_OUTPUT" in os.environ
    namespace = {}

    def check_example(example):
        printed = run_example(example, namespace, empty_server.settings["http_port"])
        if example["output"] is None or is_equivalent(example["output"], printed):
            return example[0]
        assert is_rewriting, f"{example[0]}\nnow prints:\n{printed}\nIf that is right, run `make docs-output`."
        return example.string[example.start() : example.start("output")] + printed + "```\n"

    text, count = EXAMPLE.subn(check_example, (ROOT / page).read_text())
    assert count
    pictures = {path.name for path in tmp_path.glob("*.png") if path.read_bytes().startswith(b"\x89PNG")}
    assert set(re.findall(r"pictures/([\w-]+\.png)", text)) <= pictures
    if is_rewriting:
        (ROOT / page).write_text(text)


def test_only_times_and_last_digits_may_differ():
    assert is_equivalent("iris:1  0.97 in 0.02 s", "iris:1 0.98 in 1.50 s")
    assert not is_equivalent("iris:1 0.97", "iris:2 0.97")
    assert not is_equivalent("iris:1 0.97", "iris:1 0.90")


def test_percentages_may_differ_by_one_point():
    assert is_equivalent("debt 33%, accuracy 97.5%", "debt 34%, accuracy 97.2%")
    assert not is_equivalent("debt 33%", "debt 36%")
    assert not is_equivalent("accuracy 97.5%", "accuracy 95.5%")
    assert not is_equivalent("debt 33%", "debt")
