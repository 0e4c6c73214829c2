"""The server part as a service."""

import os
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from veilset.api.run import PathLike, Run, as_run
from veilset.deploy.bearer_token import checked_token
from veilset.errors import InputError
from veilset.progress import NO_BARS, Progress

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_app(run: Run | PathLike, *, token: str | None = None, web: PathLike | None = None) -> "FastAPI":
    """Build the server part of an image release, for an ASGI server of your own.

    Args:
        run: A `Run`, or its folder.
        token: The bearer token that requests must carry, in printable ASCII.
        web: A folder that `export(to="web")` wrote, to host as well.

    Returns:
        A FastAPI application.

    Example:
        import veilset

        app = veilset.create_app("image-run", token="secret")
        assert app.routes
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("Serving needs an extra. In veilset's folder, run: pip install '.[serve]'")
    from veilset.deploy import server, web_page

    run = as_run(run)
    if token is not None:
        token = checked_token(token)
    if web is None:
        run.obfuscator.server.check_targets()  # without any, there is only the page to host
    else:
        marker = Path(web) / web_page.MARKER
        if not marker.is_file() or run.hash.encode() not in marker.read_bytes():
            raise InputError(f"{web} is not this release's page. Write it with `veilset export RUN --to web`.")
    return server.create_app(run.obfuscator.server, token, None if web is None else Path(web))


def serve(
    run: Run | PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    web: PathLike | None = None,
    progress: Progress = NO_BARS,
) -> None:
    """Answer payloads with predictions over HTTP, until interrupted.

    Args:
        run: A `Run`, or its folder.
        host: The address to listen on.
        port: 0 takes any free port.
        token: The bearer token that requests must carry, in printable ASCII.
        web: A folder that `export(to="web")` wrote, to host as well.
        progress: Receives stages and notices.

    Returns:
        None, once it is interrupted.

    Example:
        import veilset

        def main():  # it runs until Ctrl-C
            veilset.serve("image-run", port=8000, token="secret")
    """
    if token is None and os.environ.get("VEILSET_TOKEN") == "":  # the command line takes an empty variable for none
        raise InputError("VEILSET_TOKEN is empty. Give it a token, or unset it to serve without.")
    run = as_run(run)
    app = create_app(run, token=token, web=web)
    run.check_verdict(force=True, progress=progress)
    import uvicorn

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}. Choose another --host or --port.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        progress.notice(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, limit_concurrency=512)).run(
            [listener]
        )
