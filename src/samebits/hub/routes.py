"""The part of the Hugging Face Hub's HTTP interface that kernels are published and loaded with."""

import hmac
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import yaml
from dulwich.object_store import tree_lookup_path
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from ..formats.documents import SIZE_LIMIT, parse_yaml
from . import TOKEN_VARIABLE, page, uploads
from .store import MAIN, Refusal, Snapshot, Store, folders_of, require_path

_MALFORMED = (AttributeError, KeyError, RecursionError, TypeError, ValueError)


class Routes:
    """Reads are open to all. A write needs `token`, and is at most `upload_limit` bytes."""

    def __init__(self, store: Store, token: str | None, upload_limit: int) -> None:
        self._store, self._token, self._upload_limit = store, token, upload_limit

    def application(self) -> Starlette:
        repo = "/api/kernels/{org}/{name}"
        reads = {
            "/": self.front_page,
            "/api/organizations/{org}/overview": self.overview,
            repo: self.revision,
            f"{repo}/refs": self.refs,
            f"{repo}/revision/{{rest:path}}": self.revision,
            f"{repo}/tree/{{rest:path}}": self.tree,
            "/kernels/{org}/{name}/resolve/{rest:path}": self.file,
        }
        writes = {
            "/api/repos/create": (self.create, SIZE_LIMIT),
            "/api/validate-yaml": (self.validate_card, SIZE_LIMIT),
            f"{repo}/branch/{{rest:path}}": (self.create_branch, SIZE_LIMIT),
            f"{repo}/preupload/{{rest:path}}": (self.preupload, SIZE_LIMIT),
            f"{repo}/commit/{{rest:path}}": (self.commit, self._upload_limit),
        }
        routes = [Route(path, read) for path, read in reads.items()]
        routes += [Route(p, self._guarded(*write), methods=["POST"]) for p, write in writes.items()]
        deleting = self._guarded(self.delete_branch, SIZE_LIMIT)
        routes.append(Route(f"{repo}/branch/{{rest:path}}", deleting, methods=["DELETE"]))
        return Starlette(routes=routes, exception_handlers={Refusal: _refused})

    def front_page(self, request: Request) -> Response:
        headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
        return HTMLResponse(page.render(self._store), headers=headers)

    def overview(self, request: Request) -> Response:
        """Describes an org as untrusted, so a stock loader must be told what to trust."""
        org = request.path_params["org"]
        about = {"name": org, "fullname": org, "avatarUrl": "", "trustedKernelPublisher": False}
        return JSONResponse(about)

    def refs(self, request: Request) -> Response:
        branches = [
            {"name": name, "ref": f"refs/heads/{name}", "targetCommit": commit}
            for name, commit in self._store.branches(_repo_id(request)).items()
        ]
        return JSONResponse({"branches": branches, "converts": [], "tags": []})

    def revision(self, request: Request) -> Response:
        with self._store.snapshot(_repo_id(request), _target(request)[0]) as found:
            return JSONResponse({"id": _repo_id(request), "sha": found.commit, "private": False})

    def tree(self, request: Request) -> Response:
        revision, path = _target(request)
        folder = PurePosixPath(path)
        recursive = request.query_params.get("recursive", "").lower() in ("1", "true")
        with self._store.snapshot(_repo_id(request), revision) as found:
            folders = folders_of(found.files)
            if path and str(folder) not in folders:
                raise Refusal(404, f"there is no folder {path!a}", "EntryNotFound")
            paths = map(PurePosixPath, sorted(folders | found.files.keys()))
            inside = (p for p in paths if folder in p.parents and (recursive or p.parent == folder))
            return JSONResponse([_entry(found, str(p)) for p in inside])

    def file(self, request: Request) -> Response:
        revision, path = _target(request)
        with self._store.snapshot(_repo_id(request), revision) as found:
            content = found.read(path)
            headers = {"ETag": f'"{found.files[path].decode()}"', "X-Repo-Commit": found.commit}
        kind = "text/plain" if path == "README.md" else "application/octet-stream"
        return Response(content, 200, headers | {"X-Content-Type-Options": "nosniff"}, kind)

    def create(self, request: Request, body: IO[bytes]) -> Response:
        asked = json.load(body)
        if asked.get("type") != "kernel":
            raise Refusal(400, "this hub holds repositories of type kernel alone")
        if asked.get("private") or asked.get("visibility", "public") != "public":
            raise Refusal(400, "this hub has no private repositories")
        repo_id = f"{asked['organization'] or ''}/{asked['name']}"
        status = 200 if self._store.create(repo_id) else 409
        return JSONResponse({"url": f"{request.base_url}kernels/{repo_id}"}, status)

    def validate_card(self, request: Request, body: IO[bytes]) -> Response:
        before, *rest = json.load(body)["content"].split("---", 2)
        try:
            parse_yaml(rest[0] if len(rest) == 2 and not before.strip() else "")
        except (RecursionError, ValueError, yaml.YAMLError) as error:
            return JSONResponse({"errors": [{"message": str(error)}], "warnings": []}, 400)
        return JSONResponse({"errors": [], "warnings": []})

    def create_branch(self, request: Request, body: IO[bytes]) -> Response:
        start = json.loads(body.read() or "{}").get("startingPoint", MAIN)
        self._store.create_branch(_repo_id(request), request.path_params["rest"], start)
        return JSONResponse({})

    def delete_branch(self, request: Request, body: IO[bytes]) -> Response:
        self._store.delete_branch(_repo_id(request), request.path_params["rest"])
        return JSONResponse({})

    def preupload(self, request: Request, body: IO[bytes]) -> Response:
        """Asks for every file in the commit itself, so a client needs neither LFS nor xet."""
        files = json.load(body)["files"]
        # A client that is cut off while it sends the commit would never read the reason.
        _require_within(sum(file["size"] for file in files) * 4 // 3, self._upload_limit)
        answers = []
        with self._store.snapshot(_repo_id(request), request.path_params["rest"]) as found:
            for path in (file["path"] for file in files):
                require_path(path)
                known = {"oid": found.files[path].decode()} if path in found.files else {}
                answers.append(
                    {"path": path, "uploadMode": "regular", "shouldIgnore": False} | known
                )
        return JSONResponse({"files": answers})

    def commit(self, request: Request, body: IO[bytes]) -> Response:
        if "create_pr" in request.query_params:
            raise Refusal(400, "this hub has no pull requests")
        with self._store.scratch() as folder:
            (header, _), *lines = uploads.lines(body, folder)
            about, repo_id = header["value"], _repo_id(request)
            commit = self._store.commit(
                repo_id,
                request.path_params["rest"],
                about.get("parentCommit"),
                f"{about['summary']}\n\n{about.get('description') or ''}".strip(),
                [_change(line["key"], line["value"], content) for line, content in lines],
            )
        url = f"{request.base_url}kernels/{repo_id}/commit/{commit}"
        return JSONResponse({"commitOid": commit, "commitUrl": url})

    def _guarded(
        self, write: Callable[[Request, IO[bytes]], Response], limit: int
    ) -> Callable[[Request], Awaitable[Response]]:
        """Wraps a write, to check the token and the stated length before reading the body."""

        async def endpoint(request: Request) -> Response:
            if not self._token:
                raise Refusal(
                    403, f"this hub is read-only: it was started with no {TOKEN_VARIABLE}"
                )
            given = request.headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise Refusal(
                    401, "Invalid credentials in Authorization header"
                )  # The Hub's words.
            if "transfer-encoding" in request.headers:
                raise Refusal(411, "a write must state its Content-Length")
            _require_within(int(request.headers.get("content-length", 0)), limit)
            pieces = request.stream()
            try:
                with self._store.scratch() as folder, (folder / "body").open("w+b") as body:
                    async for piece in pieces:
                        body.write(piece)
                    body.seek(0)
                    return await run_in_threadpool(write, request, body)
            except (*_MALFORMED, ClientDisconnect) as error:
                raise Refusal(400, f"the request is malformed: {error!a}"[:300]) from None
            except OSError as error:
                with suppress(ClientDisconnect):  # It reads no answer until it has sent all.
                    async for _ in pieces:
                        pass
                raise Refusal(507, f"the hub could not write: {error.strerror}") from None

        return endpoint


def _refused(request: Request, refusal: Exception) -> Response:
    status, code = (refusal.status, refusal.code) if isinstance(refusal, Refusal) else (500, None)
    headers = {"X-Error-Message": str(refusal)[:500].strip()} | (
        {"X-Error-Code": code} if code else {}
    )
    return JSONResponse({"error": str(refusal)}, status, headers)


def _repo_id(request: Request) -> str:
    return "{org}/{name}".format_map(request.path_params)


def _target(request: Request) -> tuple[str, str]:
    """Splits a request's path into the revision and what follows it."""
    rest: str = request.path_params.get("rest", MAIN)
    revision, _, path = rest.removeprefix("refs/heads/").partition("/")
    return revision, path


def _entry(found: Snapshot, path: str) -> dict[str, Any]:
    if path in found.files:
        oid, size = found.files[path].decode(), len(found.read(path))
        return {"type": "file", "path": path, "oid": oid, "size": size}
    commit: Any = found.repo[found.commit.encode()]
    _, tree = tree_lookup_path(found.repo.__getitem__, commit.tree, path.encode())
    return {"type": "directory", "path": path, "oid": tree.decode(), "size": 0}


def _change(key: str, value: dict[str, Any], content: Path | None) -> tuple[str, Path | None]:
    if key == "file" and value.get("encoding") == "base64" and content and not value["content"]:
        return value["path"], content
    if key in ("deletedFile", "deletedFolder"):
        return value["path"].rstrip("/") + ("/" if key == "deletedFolder" else ""), None
    raise Refusal(400, f"this hub takes files in base64 and deletions, not {key!a}")


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"the upload is {size} bytes; this hub's limit is {limit}")
