"""A record follows the code that runs: its expressions and flags, and none of its prose."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.build.recipe import Recipe
from samebits.packages import flags, upkeep
from samebits.packages.meaning import meaning
from samebits.packages.package import Package
from samebits.packages.registry import Registry

ROOT = Path(__file__).parents[1]
MODULE = "torch-ext/adaln_row_gather/functions.py"


def status(checkout):
    return dict(Registry(checkout.root).op("adaln-row-gather").statuses())["cpu"]


def stale(root):
    ops = Registry(root).select(None)
    return {op.name for op in ops if dict(op.statuses())["cpu"] == "stale"}


@pytest.fixture
def whole(tmp_path):
    """A copy of every package."""
    for folder in ("kernels", "models", "src", "torch-ext", "evidence"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for file in ("registry.yaml", "build.toml", "model.toml"):
        shutil.copy(ROOT / file, tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("csrc/gather.h", "#pragma once", "/* A note. */\n#pragma once  // More.", "verified"),
        (MODULE, "The public functions.", "Other words.", "verified"),
        (MODULE, "    return rows", "    # A note.\n\n    return (rows)", "verified"),
        ("evidence/spec.py", '"""', '"""Other words. ', "verified"),
        ("evidence/bench.py", "BENCHMARK =", "UNUSED = 1\nBENCHMARK =", "verified"),
        ("build.toml", "[torch]", "# A note.\n[torch]", "verified"),
        ("CARD.md", "# ", "# The ", "verified"),
        ("csrc/vendor/core/scalar.h", "a + b - 1", "a + b", "stale"),
        (MODULE, "return rows", "return rows + 0", "stale"),
        ("evidence/spec.py", "HIDDEN = 5376", "HIDDEN = 5368", "stale"),
        ("build.toml", "-O3", "-O2", "stale"),
    ],
)
def test_code_makes_a_record_stale_and_prose_does_not(checkout, edit, file, old, new, expected):
    edit(checkout.op / file, old, new)
    assert status(checkout) == expected


@pytest.mark.slow
def test_a_comment_in_a_shared_header_makes_no_record_stale(whole, edit):
    edit(whole / "kernels/_shared/core/scalar.h", "#pragma once", "#pragma once  // A note.")
    assert upkeep.sync(Registry(whole)) == [whole / "registry.yaml"]
    assert (stale(whole), upkeep.check(Registry(whole))) == (set(), [])


def test_a_file_that_is_left_among_the_shared_ones_is_named_and_kept(whole):
    path = whole / "kernels/swiglu/csrc/vendor/old.h"
    path.touch()
    upkeep.sync(Registry(whole))
    (problem,) = upkeep.check(Registry(whole))
    assert problem.startswith(f"{path} is in a folder of shared files")
    assert path.exists()


def test_an_ops_change_reaches_the_models_that_run_it_and_no_other_op(whole, edit):
    edit(whole / "kernels/swiglu/build.toml", "-fmad=false", "-fmad=true")
    assert stale(whole) == {"swiglu", "minimax-h3"}


def test_a_flag_of_the_tools_own_makes_records_stale(checkout, monkeypatch):
    placement = flags.placement_flags
    monkeypatch.setattr(flags, "placement_flags", lambda *a: [*placement(*a), "--use_fast_math"])
    assert status(checkout) == "stale"


def test_no_change_to_a_spec_means_a_new_build(checkout, edit):
    before = Recipe.plan(Package(checkout.op), "cpu").id
    edit(checkout.op / "evidence/spec.py", "HIDDEN = 5376", "HIDDEN = 8  # A note.")
    assert Recipe.plan(Package(checkout.op), "cpu").id == before


def test_line_endings_and_a_byte_order_mark_change_no_hash(checkout):
    clean = Package(checkout.op).source_hash
    source = checkout.op / "csrc/gather.h"
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    assert Package(checkout.op).source_hash == clean


def test_a_new_module_counts_and_a_side_file_does_not(checkout, cli):
    before, folder = Package(checkout.op).source_hash, (checkout.op / MODULE).parent
    (folder / ".#functions.py").symlink_to("someone@a-host.1234")
    names = ["._functions.py", "functions copy.py", "functions (1).py", "functions - Copy.py"]
    names += ["flycheck_functions.py", ".ipynb_checkpoints/functions-checkpoint.py"]
    others = [
        checkout.cpu_record.with_name("._record.json"),
        checkout.op / "../_shared/op/.#_call.py",
    ]
    for path in (*(folder / name for name in names), *others):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\0\5\26\7 not a source")
    assert (Package(checkout.op).source_hash, cli("check").code) == (before, 0)
    (folder / "added.py").touch()
    assert status(checkout) == "stale"


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("a.h", b'f("// a");', b'f("// b");'),
        ("a.h", b'f(R"x(" /* a */ )x");', b'f(R"x(" /* b */ )x");'),
        ("a.h", b"f('\"'); a; f('\"');", b"f('\"'); b; f('\"');"),
        ("a.h", b"n = 1'000; a; /* ' */", b"n = 1'000; b; /* ' */"),
        ("a.h", b"a + +b;", b"a++ b;"),
        ("a.h", b"#define F(x) x", b"#define F (x) x"),
        ("a.h", b"#define A\nb;", b"#define A b;"),
        ("a.h", b"// A note.\na;", b"// A note.\\\na;"),
        ("a.py", b"a = 1", b"a = 1.0"),
        ("a.py", b"a = '# a'", b"a = '# b'"),
        ("a.py", b"if a:\n    b\n    c", b"if a:\n    b\nc"),
        ("a.json", b"[1]", b"[ 1]"),
    ],
)
def test_what_only_looks_like_prose_or_layout_counts(name, one, other):
    assert meaning(name, one) != meaning(name, other)


@given(st.data())
def test_a_comment_at_the_end_of_any_line_changes_nothing(data):
    path = data.draw(st.sampled_from(sorted((ROOT / "kernels/_shared").glob("core/*.*h"))))
    lines = path.read_bytes().split(b"\n")
    free = [number for number, line in enumerate(lines) if not line.endswith(b"\\")]
    words = data.draw(st.text("ab \"'/*#(){};")).encode()
    lines[data.draw(st.sampled_from(free))] += b" // " + words
    assert meaning(path.name, b"\n".join(lines)) == meaning(path.name, path.read_bytes())
