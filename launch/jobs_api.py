"""Calls to Ray's Jobs API, whose failures become one-line errors.

Ray keeps the first token that it reads, and lets the environment override the address. So these
functions run in a child process, and the caller's environment and Ray stay as they were.
"""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from distgnn.child import Child
from distgnn.errors import RunError, UserError

TIMEOUT = 5.0
"""Seconds for the first contact."""
SLOW_TIMEOUT = 120.0
"""Seconds for a later request, which may be an upload."""
_ADDRESS = "RAY_API_SERVER_ADDRESS"
_TOKEN = (
    "Put the cluster's token in RAY_AUTH_TOKEN, in the file that RAY_AUTH_TOKEN_PATH names, or in "
    "~/.ray/auth_token. For a cluster with no token, set RAY_AUTH_MODE=disabled."
)


class State(NamedTuple):
    """`status` is Ray's, in lower case. The log is at least as new as the status."""

    status: str
    exit_code: int | None
    message: str
    log: str

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")


def connect(address: str) -> Child:
    """A process in which to call the functions below."""
    return Child("Ray client", {_ADDRESS: address})


def start(job: str, entrypoint: str, archive: Path | None) -> None:
    with _errors(job):
        # The job's actors inherit the working folder, and find modules in it.
        environment = {"working_dir": str(archive)} if archive else {}
        _client().submit_job(submission_id=job, entrypoint=entrypoint, runtime_env=environment)


def state(job: str) -> State:
    with _errors(job):
        found = _client().get_job_info(job)
        log = _client().get_job_logs(job)
    return State(found.status.value.lower(), found.driver_exit_code, found.message or "", log)


def stop(job: str) -> None:
    with _errors(job):
        _client().stop_job(job)


@functools.cache
def _client() -> Any:
    import requests
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        timeout = TIMEOUT

        def _do_request(self, *args: Any, **settings: Any) -> Any:
            # Ray's client would wait for ever, and give the status code only inside a message.
            response = super()._do_request(*args, **settings, timeout=self.timeout)
            if response.status_code >= 400 and "/packages/" not in response.url:
                response.raise_for_status()
            return response

    logging.disable(logging.INFO)
    address = os.environ[_ADDRESS]
    try:
        client = Client(address)
    except AuthenticationError:  # It is an OSError too.
        raise
    except (requests.exceptions.InvalidHeader, UnicodeError):  # Their messages quote the token.
        raise UserError(f"The token has characters that cannot be sent. {_TOKEN}") from None
    except requests.exceptions.SSLError:
        raise UserError(f"TLS failed at {address}. Check its scheme and certificate.") from None
    except (OSError, KeyError, TypeError):
        raise UserError(
            f"No Ray Jobs API answers at {address}. Check that the cluster runs and can be "
            "reached, and give its dashboard's port, usually 8265."
        ) from None
    client.timeout = SLOW_TIMEOUT
    return client


@contextmanager
def _errors(job: str) -> Iterator[None]:
    import requests
    from ray.exceptions import AuthenticationError

    address = os.environ[_ADDRESS]
    try:
        yield
    except AuthenticationError:
        raise UserError(f"The token for {address} is missing or wrong. {_TOKEN}") from None
    except requests.HTTPError as error:
        response: Any = error.response
        if response.status_code == 404:
            raise UserError(
                f"There is no job {job} at {address}. Give the id that `distgnn submit` printed."
            ) from None
        raise RunError(f"Ray at {address} failed: {last_line(response.text)}") from None
    except requests.RequestException:
        raise RunError(f"Ray at {address} has stopped answering.") from None
    except RuntimeError as error:
        raise RunError(f"Ray at {address} failed: {last_line(str(error))}") from None


def last_line(text: str) -> str:
    """Ray's messages are often tracebacks, which end with the cause."""
    return text.strip().rpartition("\n")[2]
