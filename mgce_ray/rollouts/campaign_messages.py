"""What a command tells the user about a campaign: what it reused, what it played again, and what is odd."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from mgce_ray.common.errors import listing
from mgce_ray.common.log import log
from mgce_ray.core.cells import Key
from mgce_ray.rollouts.campaign import Campaign
from mgce_ray.rollouts.identity import Inputs, changed_inputs


class ReuseLog:
    """Says what a campaign reuses and what it plays again.

    Args:
        reasons: why cells are played again.
        unchecked: the cells that are reused on their hashes alone.
    """

    def __init__(self, reasons: dict[Key, str], unchecked: set[Key]) -> None:
        self.reasons, self._unchecked = reasons, unchecked
        self.announced: list[str] = []
        self._told: set[tuple[Key, str]] = set()

    def compare(self, campaign: Campaign, before: dict[str, Inputs] | None) -> None:
        """Add the reasons that show in the `campaign`'s inputs. A folder of format 1 has none from `before`."""
        for cell in campaign.cells if campaign.summaries else ():
            if cell.key in self.reasons or campaign.has_episodes(cell):
                continue
            if before is None:
                self.reasons[cell.key] = "the study or one of its files changed"
            elif changed := changed_inputs(cell, before, campaign.inputs):
                self.reasons[cell.key] = f"{listing(changed, 3)} changed"

    def announce(self, campaign: Campaign) -> None:
        """Say which of the cells that the `campaign` is about to play were played before, and why they are again."""
        cells = defaultdict(list)
        for key in dict.fromkeys(shard.cell.key for shard in campaign.missing()):
            if (reason := self.reasons.get(key)) and (key, reason) not in self._told:
                self._told.add((key, reason))
                cells[reason].append(key)
        for reason, keys in cells.items():
            self.announced.append(f"Playing {len(keys):,} cell(s) again, because {reason}: {_named(keys)}.")
            log.warning("%s", self.announced[-1])

    def account(self, campaign: Campaign) -> str:
        """How many of the `campaign`'s episodes were reused, and how many played."""
        episodes: Counter[bool] = Counter()
        for shard in campaign.shards:
            if shard.name in campaign.summaries:
                episodes[shard.name in campaign.played] += len(shard.episodes)
        text = f"Reused {episodes[False]:,} episodes, and played {episodes[True]:,}."
        if unchecked := sorted(self._unchecked & campaign.wanted.keys()):
            text += f" These do not repeat from their seeds, so only their files were compared: {_named(unchecked)}."
        return text


def campaign_notes(campaign: Campaign) -> list[str]:
    """What a reader of the `campaign`'s scores should know about how they were played."""
    notes, alike = list(filter(None, [set_aside_note(campaign.set_aside)])), campaign.alike_cells()
    if declared := [cell.key for cell in alike if cell.scenario.spec.deterministic]:
        notes.append(f"The first episodes were all alike, so no more were played of: {_named(declared)}.")
    if undeclared := [cell.key for cell in alike if not cell.scenario.spec.deterministic]:
        notes.append(
            f"The episodes were all alike, from one fixed start, in: {_named(undeclared)}. So each score rests on one "
            "situation. Vary the start with the seed; or write `deterministic: true` in the scenario to play fewer."
        )
    if tolerated := campaign.tolerated_failures():
        notes.append(
            f"{sum(map(len, tolerated.values())):,} episode(s) failed, within allowed_failures, and are left out of "
            f"the scores of: {_named(list(tolerated))}. The first: {next(iter(tolerated.values()))[0]}"
        )
    return notes


def set_aside_note(by_family: Mapping[str, tuple[str, ...]]) -> str | None:
    """One line on the training wrappers that were set aside, which are given `by_family`."""
    if not (families := [family for family, names in by_family.items() if names]):
        return None
    wrappers = dict.fromkeys(name for names in by_family.values() for name in names)
    return (
        f"Set aside in {listing(families, 3)}, so that scores are the game's own: {listing(wrappers)}. "
        "To score through reward wrappers, write `keep_wrappers: true`."
    )


def _named(keys: list[Key]) -> str:
    return listing((f"{strategy} in {scenario} ({environment})" for strategy, scenario, environment in keys), 3)
