"""What downloads from the web and from the Hugging Face Hub share: retries, the time limit, and error messages."""

import math
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.message import Message
from email.utils import parsedate_to_datetime
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import RLock, Thread, current_thread
from typing import Any

from nlichain.trainables.common.errors import InputError, RunError, first_line
from nlichain.trainables.common.threads import ignoring_warnings, in_turn, shared_by_threads

PATIENCE = 10.0  # seconds to wait for a host's first response
STALL_SECONDS = 60.0  # seconds to wait for more of a response
RETRY_WAITS = (1.0, 2.0, 4.0)  # seconds before each further attempt, unless the server asks for another wait
MAX_WAIT_SECONDS = 60.0  # for all attempts of one request together
GRACE_SECONDS = 5.0  # a download gets this long even if the time limit has passed
_silent_until = 0.0  # the hub is not tried before this time, so a study with many encoders waits only once
_deadline = ContextVar("deadline", default=math.inf)
_hub_turn = RLock()  # the hub's library has one client and one set of options for the whole process


class Unreachable(InputError):
    """A model or data file is not on this machine and cannot be downloaded now. `nlichain fetch` is the remedy."""


class OutOfTime(RunError):
    """A download did not finish within the command's time limit."""


class BadResponse(Exception):
    """A response is not the whole file, or still reports a temporary fault after the last attempt."""

    def __init__(self, response: Any) -> None:
        super().__init__(response.status_code)
        self.response = response


@contextmanager
def downloads_until(deadline: float) -> Iterator[None]:
    """Make the downloads inside the block raise `OutOfTime` at the `time.monotonic()` `deadline`."""
    token = _deadline.set(min(deadline, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


@contextmanager
def supervised(client: Any, applies_to: Callable[[Any], bool] = lambda request: True) -> Iterator[Any]:
    """Yield an httpx2 client, whose requests inside the block are retried and are stopped at the time limit.

    This wraps the client's `send`, because the hub's library makes its own requests, from several threads. That
    library retries only some of them, waits for as long as a server asks, and has no limit on a slow response.
    A request for which `applies_to` is false is sent unchanged.
    """
    deadline = max(_deadline.get(), time.monotonic() + GRACE_SECONDS)
    send = client.send

    def seconds_left() -> float:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return seconds

    def send_with_retries(request: Any, *, stream: bool = False, **options: Any) -> Any:
        if not applies_to(request):
            return send(request, stream=stream, **options)
        waited = 0.0
        for usual_wait in (*RETRY_WAITS, None):
            timeouts = request.extensions["timeout"].items()
            request.extensions["timeout"] = {key: min(old or STALL_SECONDS, seconds_left()) for key, old in timeouts}
            response = send(request, stream=True, **options)
            if not _is_temporary(response.status_code) and not _is_partial(response):
                break
            response.close()
            wait = _requested_wait(response) or usual_wait or 0
            waited += wait
            if response.is_success or usual_wait is None or waited > MAX_WAIT_SECONDS or wait > seconds_left():
                raise BadResponse(response)
            time.sleep(wait)
        iter_raw = response.iter_raw
        response.iter_raw = lambda *_, **__: (block for block in iter_raw() if seconds_left())
        if not stream:
            response.read()
        return response

    client.send = send_with_retries
    try:
        yield client
    except Exception:
        seconds_left()  # the time limit also shortens the timeouts, and so may be the real cause
        raise
    finally:
        client.send = send


def _is_temporary(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _is_partial(response: Any) -> bool:
    """Return whether a request for a whole file got a successful response that is something else, such as a 202."""
    if not response.is_success or "Range" in response.request.headers:
        return False
    if span := re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", "")):
        return int(span[2]) - int(span[1]) + 1 != int(span[3])
    return response.status_code not in (200, 203)


def _requested_wait(response: Any) -> float:
    """Return the seconds that a response asks the client to wait, or 0 if it does not ask."""
    text = response.headers.get("Retry-After", "")
    if seconds := re.fullmatch(r"(\d+)", text) or re.search(r"r=0;t=(\d+)", response.headers.get("RateLimit", "")):
        return float(seconds[1])
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0


def offered_name(response: Any) -> str:
    """Return the file name in a response's Content-Disposition header, or "" if there is none."""
    headers = Message()
    headers["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return headers.get_filename("")


def unpacked(body: Path) -> Iterator[bytes]:
    """Yield the content of a response body in the gzip or deflate encoding. Raise `EOFError` if it is cut short."""
    unpacker = zlib.decompressobj(47)  # 47 accepts the header of either encoding
    with body.open("rb") as stream:
        while block := unpacker.unused_data or stream.read(2**16):
            if unpacker.eof:  # a gzip body may have several members
                unpacker = zlib.decompressobj(47)
            yield unpacker.decompress(block)
    if not unpacker.eof:
        raise EOFError


@shared_by_threads
@contextmanager
def without_hub_progress_bars() -> Iterator[None]:
    """Hide the progress bars of the hub's library inside the block."""
    from huggingface_hub import utils

    were_disabled = utils.are_progress_bars_disabled()
    try:
        with ignoring_warnings():  # it warns if HF_HUB_DISABLE_PROGRESS_BARS says otherwise
            utils.disable_progress_bars()
        yield
    finally:
        with ignoring_warnings():
            (utils.disable_progress_bars if were_disabled else utils.enable_progress_bars)()


@contextmanager
def hub_requests(repository: str, revision: str | None, kind: str = "model") -> Iterator[None]:
    """Supervise the hub's requests inside the block. Raise the error of `hub_outage` first, if there is one."""
    from huggingface_hub import constants, get_session

    if outage := hub_outage(repository, revision, kind):
        raise outage
    our_threads = {current_thread()}
    deadline = max(_deadline.get(), time.monotonic() + GRACE_SECONDS)

    def is_ours(request: Any) -> bool:
        # The user's threads share the client. Those that the library starts for us first ask for the repository.
        if f"/{repository}/" in request.url.path:
            our_threads.add(current_thread())
        return current_thread() in our_threads

    def require_time() -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    with in_turn(_hub_turn, require_time), without_hub_progress_bars(), supervised(get_session(), is_ours):
        xet_was_disabled = constants.HF_HUB_DISABLE_XET
        constants.HF_HUB_DISABLE_XET |= deadline < math.inf  # a download through Xet cannot be stopped
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_XET = xet_was_disabled


def hub_outage(repository: str, revision: str | None, kind: str = "model") -> Exception | None:
    """Ask the hub about a repository, and return the error if the hub is not reached. Any answer gives None.

    This waits at most `PATIENCE` seconds and then returns a `TimeoutError`. Call it before a download, which would
    wait for minutes for a hub that does not respond. `kind` is the repository's type: "model" or "dataset".
    """
    from huggingface_hub import repo_info

    global _silent_until
    answers: SimpleQueue[Exception | None] = SimpleQueue()

    # This runs in a thread, because the client's timeout applies to each IP address and does not cover DNS lookups.
    def ask() -> None:
        try:
            repo_info(repository, revision=revision, repo_type=kind, timeout=2 * PATIENCE)
            answers.put(None)
        except Exception as error:
            answers.put(error if _is_outage(error) else None)

    if time.monotonic() >= _silent_until:
        Thread(target=ask, daemon=True).start()
        try:
            return answers.get(timeout=PATIENCE)
        except Empty:
            _silent_until = time.monotonic() + 6 * PATIENCE
    return TimeoutError(f"it did not answer in {PATIENCE:g} seconds")


def _is_outage(error: BaseException) -> bool:
    """Return whether an error means that the host was not reached, for a reason other than a proxy's login."""
    from httpx2 import TransportError

    return isinstance(error, TransportError | ConnectionError | TimeoutError) and _status(error) != 407


def _status(error: BaseException) -> int | None:
    """Return the HTTP status behind an error. A proxy that refuses an https:// connection gives it only as text."""
    from httpx2 import ProxyError

    if isinstance(error, ProxyError) and re.match(r"\d{3}\b", str(error)):
        return int(str(error)[:3])
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def explaining(subject: str, *, on_hub: bool) -> Iterator[None]:
    """Turn any error from a download inside the block into a message with its cause and the remedy.

    The message of an error from a web address is never quoted, because it may contain the query string.

    Args:
        subject: The address, or the words that name the model, with which the message begins.
        on_hub: Whether the download is from the Hugging Face Hub.
    """
    try:
        yield
    except Exception as error:  # the hub's library raises its own errors, its HTTP library's and the system's
        if isinstance(error, InputError) or (isinstance(error, OSError) and not on_hub):
            raise
        raise _explained(error, subject, on_hub) from None


def _explained(error: BaseException, subject: str, on_hub: bool) -> InputError | OutOfTime:
    import httpx2

    if isinstance(error, OutOfTime):
        return OutOfTime(
            f"{subject}: the download did not finish within the time limit. Raise the limit, or download it first "
            "with `nlichain fetch`."
        )
    if on_hub and error.__cause__ and not _is_outage(error) and not _status(error):
        return _explained(error.__cause__, subject, on_hub)  # the hub's library wraps the real cause
    status = _status(error)
    if status and (status == 407 or not _is_outage(error)):
        sender = "the proxy" if status == 407 else "the Hugging Face Hub" if on_hub else "the server"
        reply = f"{status} {httpx2.codes.get_reason_phrase(status)}".strip() if status != 200 else "a part"
        return InputError(f"{subject}: {sender} returned {reply}{_advice(error, status, on_hub)}.")
    if on_hub and _is_outage(error):
        return Unreachable(
            f"{subject}: the Hugging Face Hub cannot be reached ({first_line(error)}). Give the path of a local copy, "
            "or use --cache with a folder that `nlichain fetch` has filled."
        )
    if on_hub:
        return InputError(f"{subject}: the download failed ({first_line(error)}). Fix this and try again.")
    if isinstance(error, httpx2.ProxyError):
        return Unreachable(f"{subject}: the proxy refused the connection ({first_line(error)}). Check HTTPS_PROXY.")
    if isinstance(error, httpx2.ConnectError) and "[SSL" in str(error):
        return InputError(
            f"{subject}: the server's certificate is not trusted. Set REQUESTS_CA_BUNDLE to the file that holds your "
            "organisation's CA certificates."
        )
    if isinstance(error, httpx2.ConnectError | httpx2.TimeoutException):
        return Unreachable(f"{subject}: the host does not answer. Check the address and the connection.")
    return InputError(
        f"{subject}: the download was interrupted ({type(error).__name__}), and the partial file was deleted. "
        "Try again."
    )


def _advice(error: Any, status: int, on_hub: bool) -> str:
    """Return the rest of the message that follows an HTTP status: what it means, and the remedy."""
    if status == 407:
        return ". Put your login in HTTPS_PROXY and HTTP_PROXY, as in http://USER:PASSWORD@HOST:PORT"
    if status < 300:
        return " in place of the whole file. Try again later, or give the address of the raw file"
    if _is_temporary(status):
        wait = _requested_wait(error.response)
        return f", which is a temporary fault. Try again {f'in {wait:,.0f} seconds' if wait >= 2 else 'later'}"
    if status not in (401, 403):
        return ". Check the name" if on_hub else ". Check the address"
    if not on_hub:
        return ". Put your login for that host in ~/.netrc, or get a new signed address if this one has expired"
    remedy = "set HF_TOKEN to the token of an account that has access"
    if error.response.headers.get("X-Error-Code") == "GatedRepo":
        return f", because the repository is gated. Accept its terms on the hub, and {remedy}"
    return f". The repository is private or gated, or does not exist. If its name is right, {remedy}"
