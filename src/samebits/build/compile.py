"""Carries out a recipe with ninja."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import ninja

from ..errors import SamebitsError
from ..support.files import write_atomic
from .recipe import TEMPLATES, Recipe
from .toolchain import Cxx
from .variant import seal


def compile_variant(recipe: Recipe, work: Path, variant: Path, log: Path) -> None:
    """Compiles in `work` and writes the folder `variant`. A failure's output goes to `log`."""
    package = recipe.package
    for relative in package.python_files:
        _write(variant / Path(relative).relative_to(package.python_dir), package.sources[relative])
    if recipe.cxx:
        _compile_library(recipe, recipe.cxx, work, variant, log)
    seal(variant, recipe)


def _compile_library(recipe: Recipe, cxx: Cxx, work: Path, variant: Path, log: Path) -> None:
    package = recipe.package
    # As under the official builder, a file that build.toml does not list is not there.
    for relative in package.listed:
        _write(work / relative, package.sources[relative])
    _write(work / "generated/registration.h", (TEMPLATES / "registration.h").read_bytes())
    # Torch's headers put their own paths in error messages, so every build sees them at this one.
    (work / "torch").symlink_to(recipe.torch_dir)
    (work / "build.ninja").write_text(_ninja_file(recipe, cxx))

    program = shutil.which("ninja", path=ninja.BIN_DIR) or "ninja"
    # nvcc would add these flags, and neither the id nor a record would show them.
    hidden = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(
        [program], cwd=work, env=env, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        output = done.stdout + done.stderr
        write_atomic(log, output)
        first = next((line for line in output.splitlines() if "error" in line.lower()), "")
        raise SamebitsError(
            f"{package.name} did not compile: {first}\nThe whole output is in {log}"
        )

    ops = Template((TEMPLATES / "_ops.py.in").read_text()).substitute(id=recipe.id)
    _write(variant / "_ops.py", ops.encode())
    (work / "library.so").rename(variant / f"{recipe.id}.abi3.so")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _ninja_file(recipe: Recipe, cxx: Cxx) -> str:
    local = [f"-DTORCH_EXTENSION_NAME={recipe.id}", "-Igenerated"]
    local += ["-isystem", "torch/include"]
    sources = {name: flags for name, flags in recipe.flags.items() if name != "link"}
    objects = [f"{number}.o" for number in range(len(sources))]
    lines = ["rule run", "  command = $line", "  description = $out"]

    def add(output: str, inputs: list[str], command: list[str]) -> None:
        line = shlex.join([*command, "-o", output]).replace("$", "$$")
        lines.extend([f"build {output}: run {' '.join(inputs)}", f"  line = {line}"])

    for output, (source, flags) in zip(objects, sources.items(), strict=True):
        compiler = cxx.command
        if recipe.nvcc and source.endswith(".cu"):
            compiler = [str(recipe.nvcc.path), "--threads=0", "-ccbin", cxx.command[0]]
            # nvcc would mangle a hash of the source's absolute path into the kernels' names.
            compiler += ["-Xcudafe", f"--orig_src_path_name={source}"]
            compiler += ["-Xcicc", f"--orig_src_path_name={source}"]
        add(output, [], [*compiler, *flags, *local, "-c", source])

    libraries = ["-Ltorch/lib", *recipe.flags["link"]]
    if recipe.nvcc:
        libraries.append(str(recipe.nvcc.runtime_library()))
    add("library.so", objects, [*cxx.command, *objects, *libraries])
    return "\n".join(lines) + "\n"
