"""A kernel repository on a hub, through huggingface_hub, with errors that a user can act on."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

from ..errors import SamebitsError
from ..support.files import sha256_hex
from . import TOKEN_VARIABLE, patience

HUGGING_FACE = "https://huggingface.co"
_TYPE = "kernel"


class MissingRevisionError(SamebitsError):
    """The hub answered that the repository has no such commit or branch."""


class NoAnswerError(SamebitsError):
    """The hub gave no answer, so asking it for more would only add to the wait."""


def normalise(endpoint: str) -> str:
    try:
        url = urlsplit(endpoint)
        port = "" if url.port in (None, {"http": 80, "https": 443}.get(url.scheme)) else url.port
    except ValueError as error:
        raise SamebitsError(f"the endpoint is not a URL: {error}") from None
    if url.username or url.password:
        raise SamebitsError(f"the endpoint holds a password; put the token in {TOKEN_VARIABLE}")
    if url.scheme not in ("http", "https") or not url.hostname or url.query or url.fragment:
        raise SamebitsError(
            f"the endpoint is {endpoint!r}; expected a URL such as http://HOST:PORT"
        )
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}{f':{port}' if port else ''}{url.path.rstrip('/')}"


def is_hugging_face(endpoint: str) -> bool:
    return normalise(endpoint) == HUGGING_FACE


def download_endpoint(pinned: str) -> str:
    """The bytes are pinned, so any mirror will do. HF_ENDPOINT names one of Hugging Face alone."""
    mirror = os.environ.get("HF_ENDPOINT") if is_hugging_face(pinned) else None
    return os.environ.get("SAMEBITS_HUB_MIRROR") or mirror or pinned


def token_for(endpoint: str) -> str | bool | None:
    """To huggingface_hub, None means the user's own token and False none at all."""
    return (
        None if is_hugging_face(endpoint) else os.environ.get(TOKEN_VARIABLE, "").strip() or False
    )


def object_ids(content: bytes) -> set[str]:
    """What a listing may call a file: git's SHA-1 or SHA-256 id, or large-file storage's."""
    blob = b"blob %d\0%b" % (len(content), content)
    in_git = hashlib.sha1(blob, usedforsecurity=False).hexdigest(), sha256_hex(blob)
    return {*in_git, sha256_hex(content)}


class Repository:
    def __init__(self, endpoint: str, repo_id: str, token: str | None = None) -> None:
        self.endpoint, self.repo_id = normalise(endpoint), repo_id
        self._api = HfApi(self.endpoint, token or token_for(endpoint), library_name="samebits")

    def __str__(self) -> str:
        return f"{self.repo_id} at {self.endpoint}"

    def tip(self, branch: str) -> str | None:
        """None if there is no such branch, or no such repository."""
        with self._doing("list the branches of"):
            try:
                refs = self._api.list_repo_refs(self.repo_id, repo_type=_TYPE)
            except RepositoryNotFoundError:
                return None
        return next((ref.target_commit for ref in refs.branches if ref.name == branch), None)

    def listing(self, commit: str) -> dict[str, str]:
        """Each file's path, and one of its `object_ids`."""
        with self._doing("list the files of"):
            entries = self._api.list_repo_tree(
                self.repo_id, recursive=True, revision=commit, repo_type=_TYPE
            )
            files = [entry for entry in entries if isinstance(entry, RepoFile)]
        return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}

    def read(self, path: str, commit: str) -> bytes:
        with self._doing(f"download {path} from"), tempfile.TemporaryDirectory() as folder:
            saved = self._api.hf_hub_download(
                self.repo_id, path, repo_type=_TYPE, revision=commit, local_dir=folder
            )
            return Path(saved).read_bytes()

    def create(self, branch: str) -> None:
        """The repository and the branch, as far as they are missing."""
        with self._doing("create", creating=True):
            self._api.create_repo(self.repo_id, repo_type=_TYPE, exist_ok=True)
        with self._doing(f"create branch {branch} of"):
            self._api.create_branch(self.repo_id, branch=branch, repo_type=_TYPE, exist_ok=True)

    def start_branch(self, branch: str, commit: str) -> None:
        with self._doing(f"create branch {branch} of"):
            self._api.create_branch(self.repo_id, branch=branch, revision=commit, repo_type=_TYPE)

    def delete_branch(self, branch: str) -> None:
        with self._doing(f"delete branch {branch} of"):
            self._api.delete_branch(self.repo_id, branch=branch, repo_type=_TYPE)

    def commit(
        self,
        branch: str,
        parent: str | None,
        message: str,
        add: Mapping[str, bytes],
        delete: Sequence[str] = (),
    ) -> str:
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(path, is_folder=False) for path in delete),
            *(CommitOperationAdd(path, content) for path, content in add.items()),
        ]
        with self._doing("commit to"):
            return self._api.create_commit(
                self.repo_id,
                operations,
                commit_message=message,
                repo_type=_TYPE,
                revision=branch,
                parent_commit=parent,
            ).oid

    @contextmanager
    def _doing(self, what: str, *, creating: bool = False) -> Iterator[None]:
        try:
            with patience.limited():
                yield
        except HfHubHTTPError as error:
            status = error.response.status_code
            cause = f"{status} {error.server_message or error.response.reason_phrase}"
            cure = self._cure(status, creating)
            missing = isinstance(error, RevisionNotFoundError)
            kind = MissingRevisionError if missing else SamebitsError
            raise kind(f"could not {what} {self}: {cause}{cure}") from None
        except Exception as error:  # Its transport's errors differ from release to release.
            root = error if type(error) is ValueError else error.__cause__ or error
            cause = " ".join(str(root).split()) or type(root).__name__
            cause = patience.complaint() if "Timeout" in type(root).__name__ else cause
            raise NoAnswerError(f"could not {what} {self}: {cause}") from None

    def _cure(self, status: int, creating: bool) -> str:
        official = is_hugging_face(self.endpoint)
        if status == 403 and creating and official:
            return (
                "\nHugging Face must approve an account before it can create kernel repositories. "
                "Ask it for that access, choose an --org of yours, or use `samebits serve`"
            )
        if status in (401, 403):
            return "\nRun `hf auth login`" if official else f"\nSet {TOKEN_VARIABLE} to the hub's"
        raced = status in (409, 412)
        return "\nSomeone else has just published; run this again" if raced else ""
