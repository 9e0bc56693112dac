"""The loop of adaptive rounds: decide what to play from the scores so far, play it, and decide again.

Decisions follow from the stored episodes alone. So an interrupted job makes the same ones again and finds their
episodes already played, and the number of workers changes nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mgce_ray.core.cells import Cell
from mgce_ray.workflows.campaign_job import CampaignJob


class Request(NamedTuple):
    """So many more `episodes` of a `cell`, or with None all of the study's. A cell's first one begins at `first`."""

    cell: Cell
    episodes: int | None = None
    first: int = 0


class Round(NamedTuple):
    """All of its `requests` play together, which keeps the actors busy. `label` names its progress bar."""

    label: str
    requests: list[Request]


def play_in_rounds(job: CampaignJob, rounds: Iterable[Round]) -> None:
    """`rounds` is a generator, which reads `job.scores()` each time that it resumes, and ends when it knows enough."""
    for label, requests in rounds:
        for cell, episodes, first in requests:
            job.campaign.want([cell]) if episodes is None else job.campaign.want_more(cell, first, episodes)
        job.play(label)
