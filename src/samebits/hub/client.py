"""A kernel repository on a hub, through huggingface_hub, with errors that a user can act on."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

from ..errors import SamebitsError
from ..support.files import sha256_hex
from . import TOKEN_VARIABLE, patience

HUGGING_FACE = "https://huggingface.co"
_TYPE = "kernel"
T = TypeVar("T")


class MissingRevisionError(SamebitsError):
    """The hub answered that the repository has no such commit or branch."""


class NoAnswerError(SamebitsError):
    """The hub is silent or limits the rate, so asking for more would only add to the wait."""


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
    """Picks the pin's hub or a mirror. HF_ENDPOINT names a mirror of Hugging Face alone."""
    mirror = os.environ.get("HF_ENDPOINT") if is_hugging_face(pinned) else None
    return os.environ.get("SAMEBITS_HUB_MIRROR") or mirror or pinned


def write_token() -> str | None:
    """Reads the token of a hub other than Hugging Face."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):  # The HTTP client's error would quote it.
        raise SamebitsError(f"{TOKEN_VARIABLE} must be one line of printable ASCII")
    return token or None


def object_ids(content: bytes) -> set[str]:
    """Gives each id that a listing may have for a file: git's two, and large-file storage's."""
    blob = b"blob %d\0%b" % (len(content), content)
    in_git = hashlib.sha1(blob, usedforsecurity=False).hexdigest(), sha256_hex(blob)
    return {*in_git, sha256_hex(content)}


class Repository:
    """Hugging Face gets the user's own token. Any other hub gets one only with a write.

    That is `token`, or else SAMEBITS_HUB_TOKEN. So no mirror or pinned hub sees it in a download.
    """

    def __init__(self, endpoint: str, repo_id: str, token: str | None = None) -> None:
        self.endpoint, self.repo_id, self._token = normalise(endpoint), repo_id, token
        self._reader = self._api(None)

    def __str__(self) -> str:
        return f"{self.repo_id} at {self.endpoint}"

    def tip(self, branch: str) -> str | None:
        """Finds a branch's commit. None if there is no such branch, or no such repository."""

        def find() -> str | None:
            try:
                refs = self._reader.list_repo_refs(self.repo_id, repo_type=_TYPE)
            except RepositoryNotFoundError:
                return None
            return next((ref.target_commit for ref in refs.branches if ref.name == branch), None)

        return self._do("list the branches of", find)

    def listing(self, commit: str) -> dict[str, str]:
        """Maps each file's path to one of its `object_ids`."""
        tree = partial(self._reader.list_repo_tree, self.repo_id, recursive=True, repo_type=_TYPE)
        entries = self._do("list the files of", lambda: list(tree(revision=commit)))
        files = (entry for entry in entries if isinstance(entry, RepoFile))
        return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}

    def read(self, path: str, commit: str) -> bytes:
        def download() -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                saved = self._reader.hf_hub_download(
                    self.repo_id, path, repo_type=_TYPE, revision=commit, local_dir=folder
                )
                return Path(saved).read_bytes()

        return self._do(f"download {path} from", download)

    def create(self, branch: str) -> None:
        """Creates the repository and the branch, as far as they are missing."""
        create = partial(self._writer().create_repo, self.repo_id, repo_type=_TYPE, exist_ok=True)
        self._do("create", create, creating=True)
        self.start_branch(branch, None, exist_ok=True)

    def start_branch(self, branch: str, commit: str | None, *, exist_ok: bool = False) -> None:
        create = partial(self._writer().create_branch, self.repo_id, repo_type=_TYPE)
        start = partial(create, branch=branch, revision=commit, exist_ok=exist_ok)
        self._do(f"create branch {branch} of", start)

    def delete_branch(self, branch: str) -> None:
        delete = partial(self._writer().delete_branch, self.repo_id, branch=branch, repo_type=_TYPE)
        self._do(f"delete branch {branch} of", delete)

    def commit(
        self,
        branch: str,
        parent: str | None,
        message: str,
        add: Mapping[str, bytes],
        delete: Sequence[str] = (),
    ) -> str:
        writer = self._writer()

        def send() -> str:
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationDelete(path, is_folder=False) for path in delete),
                *(CommitOperationAdd(path, content) for path, content in add.items()),
            ]
            return writer.create_commit(
                self.repo_id,
                operations,
                commit_message=message,
                repo_type=_TYPE,
                revision=branch,
                parent_commit=parent,
            ).oid

        return self._do("commit to", send)

    def _writer(self) -> HfApi:
        official = is_hugging_face(self.endpoint)
        return self._reader if official else self._api(self._token or write_token())

    def _api(self, token: str | None) -> HfApi:
        # To huggingface_hub, None means the user's own token and False none at all.
        given = None if is_hugging_face(self.endpoint) else token or False
        return HfApi(self.endpoint, given, library_name="samebits")

    def _do(self, what: str, call: Callable[[], T], *, creating: bool = False) -> T:
        try:
            return patience.patiently(call, self.endpoint)
        except patience.RateLimitError as limit:
            when = f"in {limit.seconds:.0f} s" if limit.seconds else "later"
            raise NoAnswerError(
                f"could not {what} {self}: its rate limit lasts longer than "
                f"{patience.RATE_LIMIT_SECONDS:g} s; try again {when}"
            ) from None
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
            cause = patience.silence_message() if "Timeout" in type(root).__name__ else cause
            raise NoAnswerError(f"could not {what} {self}: {cause}") from None

    def _cure(self, status: int, creating: bool) -> str:
        official = is_hugging_face(self.endpoint)
        if status == 403 and creating and official:
            return (
                "\nHugging Face must approve an account before it can create kernel repositories. "
                "Ask it for that access, choose an --org of yours, or use `samebits serve`"
            )
        if status in (401, 403):
            own = f"\nSet {TOKEN_VARIABLE} to the hub's. It is sent with writes alone"
            return "\nRun `hf auth login`" if official else own
        raced = status in (409, 412)
        return "\nSomeone else has just published; run this again" if raced else ""
