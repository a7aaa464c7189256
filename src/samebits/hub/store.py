"""A hub's folder: a bare git repository for each kernel, at repos/ORG/NAME.git.

Git writes a commit's objects first and then renames its branch's file, so whenever the process dies
a branch is either at the old commit or at the whole new one.
"""

import hashlib
import os
import re
import shutil
import stat
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath

from dulwich.index import commit_tree
from dulwich.object_store import iter_tree_contents
from dulwich.objects import Commit, ObjectID
from dulwich.refs import Ref
from dulwich.repo import Repo
from filelock import FileLock, Timeout

from ..errors import SamebitsError
from ..formats import documents
from ..formats.documents import Number, Schema
from ..support.files import write_atomic

FORMAT = 1
MARKER = "samebits-hub.json"
MAIN = "main"
VERSION_BRANCH = re.compile(r"v([0-9]{1,9})")
_NAME = re.compile(r"(?!.*\.\.)(?!.*\.(git|lock)$)\w([\w.-]{0,94}\w)?", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_HEADS = b"refs/heads/"
_SCRATCH = ".new-"


class Refusal(Exception):
    """`code` tells huggingface_hub which exception to raise."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Marker(Schema):
    format: Number = FORMAT


@dataclass(frozen=True)
class Snapshot:
    """One commit of one repository. `files` has each path's id."""

    repo: Repo
    commit: str
    files: dict[str, ObjectID]

    def read(self, path: str) -> bytes:
        if path not in self.files:
            raise Refusal(404, f"there is no file {path!a}", "EntryNotFound")
        return self.repo[self.files[path]].as_raw_string()


class Store:
    def __init__(self, root: Path, *, writable: bool) -> None:
        self._root, self._writing = root.resolve(), threading.Lock()
        self._owner = FileLock(self._root / "writer.lock", timeout=0, thread_local=False)
        if (root / MARKER).exists():
            documents.read(root / MARKER, Marker, format=FORMAT)
        elif not root.is_dir() and (root.exists() or not writable):
            raise SamebitsError(f"{root} is not a folder; only a hub with a token makes a new one")
        if writable:
            self._take_over()

    def close(self) -> None:
        self._owner.release()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Gives a folder for one request, on the hub's disk."""
        with tempfile.TemporaryDirectory(dir=self._root, prefix=_SCRATCH) as folder:
            yield Path(folder)

    def repositories(self) -> list[str]:
        paths = sorted(self._root.glob("repos/*/*.git"))
        return [f"{path.parent.name}/{path.name.removesuffix('.git')}" for path in paths]

    def create(self, repo_id: str) -> bool:
        """Returns False if it was there already."""
        path = self._path(repo_id)
        with self._writing, self.scratch() as staging:
            if path.exists():
                return False
            staged = staging / "repository"
            with Repo.init_bare(staged, mkdir=True, default_branch=MAIN.encode()) as repo:
                config = repo.get_config()
                config.set(b"core", b"fsyncObjectFiles", True)
                config.write_to_path()
                repo.refs[_ref(MAIN)] = _write_commit(repo, {}, [], "Create the repository")
            path.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(path)
        return True

    def branches(self, repo_id: str) -> dict[str, str]:
        with self._open(repo_id) as repo:
            return _branches(repo)

    @contextmanager
    def snapshot(self, repo_id: str, revision: str) -> Iterator[Snapshot]:
        with self._open(repo_id) as repo:
            commit = _branches(repo).get(revision, revision)
            known = _COMMIT.fullmatch(commit) and ObjectID(commit.encode()) in repo.object_store
            found = repo[commit.encode()] if known else None
            if not isinstance(found, Commit):
                raise Refusal(404, f"there is no revision {revision!a}", "RevisionNotFound")
            entries = iter_tree_contents(repo.object_store, found.tree)
            yield Snapshot(repo, commit, {entry.path.decode(): entry.sha for entry in entries})

    def create_branch(self, repo_id: str, branch: str, start: str) -> None:
        if not _NAME.fullmatch(branch) or _COMMIT.fullmatch(branch):
            raise Refusal(400, f"{branch!a} is not a name for a branch")
        with self._changing(repo_id), self.snapshot(repo_id, start) as base:
            if not base.repo.refs.add_if_new(_ref(branch), ObjectID(base.commit.encode())):
                raise Refusal(409, f"branch {branch} exists")

    def delete_branch(self, repo_id: str, branch: str) -> None:
        """Deletes a branch, but never main or a version's, which pins and loaders rely on."""
        if branch == MAIN or VERSION_BRANCH.fullmatch(branch):
            raise Refusal(403, f"this hub never deletes branch {branch}")
        with self._changing(repo_id), self._open(repo_id) as repo:
            if branch not in _branches(repo):
                raise Refusal(404, f"there is no branch {branch!a}", "RevisionNotFound")
            del repo.refs[_ref(branch)]

    def commit(
        self,
        repo_id: str,
        branch: str,
        parent: str | None,
        message: str,
        changes: Sequence[tuple[str, Path | None]],
    ) -> str:
        """Commits changes. Each has a file in `scratch()`, which is used up.

        One with no file deletes its path, as a folder if that ends in a slash.
        """
        with self._changing(repo_id), self.snapshot(repo_id, branch) as base:
            if branch not in _branches(base.repo):
                raise Refusal(400, "a commit goes to a branch")
            if parent and not base.commit.startswith(parent.lower()):
                raise Refusal(412, f"branch {branch} has moved to {base.commit}")
            files, blobs = dict(base.files), []
            for path, content in changes:
                require_path(path if content is not None else path.removesuffix("/"))
                if content is None:
                    _delete(files, path)
                else:
                    files[path] = _compress(content)
                    blobs.append((files[path], content))
            if clash := folders_of(files) & files.keys():
                raise Refusal(400, f"{min(clash)!a} would be both a file and a folder")

            for oid, compressed in blobs:
                place = Path(base.repo.path, "objects", oid[:2].decode(), oid[2:].decode())
                place.parent.mkdir(exist_ok=True)
                compressed.replace(place)
            old = ObjectID(base.commit.encode())
            new = _write_commit(base.repo, files, [old], message)
            if not base.repo.refs.set_if_equals(_ref(branch), old, new):
                raise Refusal(412, f"branch {branch} has moved")
        return new.decode()

    @contextmanager
    def _changing(self, repo_id: str) -> Iterator[None]:
        """Takes the turn to write, and removes the lock files that a failed write left."""
        with self._writing:
            self._remove_locks(self._path(repo_id))
            yield

    def _remove_locks(self, repository: Path) -> None:
        """Removes git's lock files. This process is the one writer, so none is in use."""
        for lock in repository.glob("**/*.lock"):
            if lock.resolve().is_relative_to(self._root):
                lock.unlink()

    def _take_over(self) -> None:
        """Becomes the folder's writer, and clears away what a killed one has left."""
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            self._owner.acquire()
        except Timeout:
            raise SamebitsError(f"another hub is writing to {self._root}; stop it first") from None
        if not (self._root / MARKER).exists():
            write_atomic(self._root / MARKER, Marker().model_dump_json() + "\n")
        for repository in self._root.glob("repos/*/*.git"):
            self._remove_locks(repository)
        for scratch in self._root.glob(f"{_SCRATCH}*"):
            shutil.rmtree(scratch, ignore_errors=True)

    def _path(self, repo_id: str) -> Path:
        parts = repo_id.split("/")
        if len(parts) != 2 or not all(map(_NAME.fullmatch, parts)):
            raise Refusal(400, f"{repo_id!a} is not a repository's name; expected ORG/NAME")
        path = (self._root / "repos" / f"{repo_id}.git").resolve()
        if not path.is_relative_to(self._root):
            raise Refusal(400, f"{repo_id} is a link that leaves the hub's folder")
        return path

    def _open(self, repo_id: str) -> Repo:
        path = self._path(repo_id)
        if not path.is_dir():
            raise Refusal(404, f"there is no repository {repo_id}", "RepoNotFound")
        return Repo(path, bare=True)


def require_path(path: str) -> None:
    parts = path.split("/")
    odd = len(path) > 1024 or len(parts) > 32 or not path.isprintable() or "\\" in path
    if odd or any(part.lower() in ("", ".", "..", ".git") for part in parts):
        raise Refusal(400, f"{path[:200]!a} is not a path inside a repository")


def folders_of(files: Mapping[str, object]) -> set[str]:
    return {str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."}


def _compress(path: Path) -> ObjectID:
    """Turns a file into git's object for it, piece by piece. dulwich would hold three copies."""
    header = b"blob %d\0" % path.stat().st_size
    digest, compressor = hashlib.sha1(usedforsecurity=False), zlib.compressobj(1)
    with path.open("rb") as plain:
        path.unlink()
        with path.open("wb") as compressed:
            for piece in chain([header], iter(partial(plain.read, 2**20), b"")):
                digest.update(piece)
                compressed.write(compressor.compress(piece))
            compressed.write(compressor.flush())
            compressed.flush()
            os.fsync(compressed.fileno())
    return ObjectID(digest.hexdigest().encode())


def _delete(files: dict[str, ObjectID], path: str) -> None:
    doomed = [name for name in files if name == path or (path[-1] == "/" and name.startswith(path))]
    if not doomed:
        raise Refusal(404, f"there is no {path!a} to delete", "EntryNotFound")
    for name in doomed:
        del files[name]


def _ref(branch: str) -> Ref:
    return Ref(_HEADS + branch.encode())


def _branches(repo: Repo) -> dict[str, str]:
    heads = repo.refs.as_dict(Ref(_HEADS.rstrip(b"/")))
    return {name.decode(): commit.decode() for name, commit in sorted(heads.items())}


def _write_commit(
    repo: Repo, files: Mapping[str, ObjectID], parents: list[ObjectID], message: str
) -> ObjectID:
    entries = [(path.encode(), blob, stat.S_IFREG | 0o644) for path, blob in files.items()]
    commit = Commit()
    commit.tree, commit.parents = commit_tree(repo.object_store, entries), parents
    commit.author = commit.committer = b"samebits serve <>"
    commit.author_time = commit.commit_time = int(time.time())
    commit.author_timezone = commit.commit_timezone = 0
    commit.message = message.encode(errors="replace") + b"\n"
    repo.object_store.add_object(commit)
    return commit.id
