"""Ray's Jobs API."""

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


class Jobs:
    def __init__(self, address: str) -> None:
        self.address = address
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
        # Ray would otherwise prefer these variables to the address given.
        with self._explained(), mock.patch.dict(os.environ, {"RAY_API_SERVER_ADDRESS": address}):
            self._client = JobSubmissionClient(address)

    def submit(self, entrypoint: str, runtime_env: dict[str, Any]) -> str:
        with self._explained():
            return self._client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)

    def follow(self, job: str) -> int:
        """Copy the job's log to standard output until it ends, and return its exit status."""
        shown = 0

        async def tail() -> None:
            nonlocal shown
            seen = 0
            async for text in self._client.tail_job_logs(job):
                sys.stdout.write(text[max(shown - seen, 0) :])
                sys.stdout.flush()
                seen += len(text)
                shown = max(shown, seen)

        with self._explained():
            while True:
                with suppress(RuntimeError, aiohttp.ClientError):  # a proxy may cut a long connection
                    in_thread(lambda: asyncio.run(tail())).result()  # a notebook's thread has its own loop
                if (info := self._client.get_job_info(job)).status.is_terminal():
                    break
                time.sleep(1)
        if info.status != "SUCCEEDED" and not info.driver_exit_code:
            print(f"The job is {info.status.lower()}. {info.message}", file=sys.stderr)
        code = info.driver_exit_code or int(info.status != "SUCCEEDED")
        return code if code >= 0 else 128 - code

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError, AuthenticationError) as error:
            raise UserError(f"Ray Jobs at {self.address}: {error}") from error
