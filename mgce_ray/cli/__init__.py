"""The `mgce` command: arguments and printing only."""

import logging
import sys

from mgce_ray.cli import battle_commands as battle
from mgce_ray.cli import study_commands as campaigns
from mgce_ray.cli import capability_commands as models
from mgce_ray.cli import file_commands as starting
from mgce_ray.cli.options import command_group
from mgce_ray.common.errors import CampaignError, UserError

app = command_group(
    "Evaluate game strategies on Ray. Try: mgce run pursuit --out runs/pursuit",
    [
        *(starting.init, campaigns.check, campaigns.run, campaigns.rollout, campaigns.replay, campaigns.learn),
        *(models.fit, models.profile, models.stats, models.plan, models.predict, models.compare, models.report),
        *(models.serve, campaigns.submit, starting.convert, starting.schema),
    ],
)
app.add_typer(battle.app, name="battle")


def main() -> None:
    log = logging.getLogger("mgce_ray")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="mgce")
    except (UserError, CampaignError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
