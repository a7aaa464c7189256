"""Carries out a recipe with ninja."""

import io
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import ninja
from ninja import ninja_syntax

from ..errors import SamebitsError
from ..packages.flags import placement_flags, templates
from ..support.cache import FULL
from ..support.files import write_atomic
from .recipe import Recipe
from .toolchain import Cxx
from .variant import seal


def compile_variant(recipe: Recipe, work: Path, variant: Path, log: Path) -> None:
    """Compiles in `work` and writes the folder `variant`. A failure's output goes to `log`."""
    package = recipe.package
    for relative in package.python_files:
        _write(variant / Path(relative).relative_to(package.python_dir), package.sources[relative])
    library = f"{recipe.id}.abi3.so" if recipe.cxx else ""
    if recipe.cxx:
        _compile_library(recipe, recipe.cxx, work, log).rename(variant / library)

    def generate(path: Path, template: str) -> None:
        text = Template(templates()[template].decode()).substitute(id=recipe.id, library=library)
        _write(path, text.encode())

    if library or not (variant / "_ops.py").exists():
        generate(variant / "_ops.py", "_ops.py.in")
    # The folder would hide a module of the package that has the package's own name.
    folder = variant / package.python_name
    if not (folder.exists() or folder.with_suffix(".py").exists()):
        generate(folder / "__init__.py", "compatibility.py.in")
    seal(variant, recipe)


def _compile_library(recipe: Recipe, cxx: Cxx, work: Path, log: Path) -> Path:
    package = recipe.package
    # As under the official builder, a file that build.toml does not list is not there.
    for relative in package.listed:
        _write(work / relative, package.sources[relative])
    _write(work / "generated/registration.h", templates()["registration.h"])
    # Torch's headers put their own paths in error messages, so every build sees them at this one.
    (work / "torch").symlink_to(recipe.torch_dir)
    (work / "build.ninja").write_bytes(os.fsencode(_ninja_file(recipe, cxx)))

    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    # nvcc would add these flags, and neither the id nor a record would show them.
    hidden = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    # The compilers' own files go there too, so that a full disk can only be the cache's.
    env |= {"TMPDIR": ".", "LC_ALL": "C"}
    done = subprocess.run(
        [program], cwd=work, env=env, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        output = done.stdout + done.stderr
        for code in (code for code in FULL if os.strerror(code) in output):
            raise OSError(code, os.strerror(code))
        write_atomic(log, output)
        first = next((line for line in output.splitlines() if "error" in line.lower()), "")
        raise SamebitsError(
            f"{package.name} did not compile: {first}\nThe whole output is in {log}"
        )
    return work / "library.so"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _ninja_file(recipe: Recipe, cxx: Cxx) -> str:
    text = io.StringIO()
    writer = ninja_syntax.Writer(text)  # type: ignore[arg-type]
    writer.rule("run", "$line", description="$out")

    def add(output: str, inputs: list[str], command: list[str]) -> None:
        line = ninja_syntax.escape(shlex.join([*command, "-o", output]))
        writer.build([output], "run", inputs, variables={"line": line})

    sources = {name: flags for name, flags in recipe.flags.items() if name != "link"}
    objects = [f"{number}.o" for number in range(len(sources))]
    for output, (source, flags) in zip(objects, sources.items(), strict=True):
        compiler = cxx.command
        if recipe.nvcc and source.endswith(".cu"):
            compiler = [str(recipe.nvcc.path), "-ccbin", cxx.command[0]]
        add(output, [], [*compiler, *flags, *placement_flags(source, recipe.id), "-c", source])

    libraries = ["-Ltorch/lib", *recipe.flags["link"]]
    if recipe.nvcc:
        libraries.append(str(recipe.nvcc.runtime_library()))
    add("library.so", objects, [*cxx.command, *objects, *libraries])
    return text.getvalue()
