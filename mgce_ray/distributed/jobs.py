"""Submitting a job through Ray's Jobs API, and following its log."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from mgce_ray.common.errors import UserError
from mgce_ray.common.threads import in_thread

RECONNECT_SECONDS = 1


class JobClient:
    """A client of the dashboard at `address`, whose failures are user errors."""

    def __init__(self, address: str) -> None:
        self.address = address
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
        # Ray would otherwise prefer this variable, or RAY_ADDRESS, to the address given.
        with self._as_user_errors(), mock.patch.dict(os.environ, {"RAY_API_SERVER_ADDRESS": address}):
            self._client = JobSubmissionClient(address)

    def submit(self, entrypoint: str, runtime_env: dict[str, Any]) -> str:
        with self._as_user_errors():
            return self._client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)

    def follow(self, job: str) -> int:
        """Copy the job's log to standard output until it ends, and return its exit status."""
        printed = 0  # characters; each new connection sends the log from its start

        async def tail() -> None:
            nonlocal printed
            received = 0
            async for text in self._client.tail_job_logs(job):
                sys.stdout.write(text[max(printed - received, 0) :])
                sys.stdout.flush()
                received += len(text)
                printed = max(printed, received)

        with self._as_user_errors():
            while True:
                with suppress(RuntimeError, aiohttp.ClientError):  # a proxy may cut a long connection
                    in_thread(lambda: asyncio.run(tail())).result()  # a notebook's thread has its own loop
                if (info := self._client.get_job_info(job)).status.is_terminal():
                    break
                time.sleep(RECONNECT_SECONDS)
        if info.status != "SUCCEEDED" and not info.driver_exit_code:
            print(f"The job is {info.status.lower()}. {info.message}", file=sys.stderr)
        code = info.driver_exit_code or int(info.status != "SUCCEEDED")
        return code if code >= 0 else 128 - code  # as a shell reports death by a signal

    @contextmanager
    def _as_user_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError, AuthenticationError) as error:
            raise UserError(f"Ray Jobs at {self.address}: {error}") from error
