"""The `mgce` command: arguments and printing only."""

import gc
import logging
import sys

from mgce_ray.cli import battle_commands, capability_commands, file_commands, report_commands, study_commands
from mgce_ray.cli.options import command_group
from mgce_ray.common.argument_names import as_flag, spell_arguments
from mgce_ray.common.errors import CampaignError, ReplayMismatch, UserError
from mgce_ray.common.threads import declare_command_line

app = command_group(
    "Evaluate game strategies on Ray. Try: mgce run pursuit --out runs/pursuit",
    [
        *(
            file_commands.init,
            study_commands.check,
            study_commands.run,
            study_commands.rollout,
            study_commands.replay,
            study_commands.learn,
        ),
        *(report_commands.stats, report_commands.report, report_commands.figures),
        *(
            capability_commands.fit,
            capability_commands.profile,
            capability_commands.plan,
            capability_commands.predict,
            capability_commands.compare,
        ),
        *(capability_commands.serve, study_commands.submit, file_commands.convert, file_commands.schema),
    ],
)
app.add_typer(battle_commands.app, name="battle")


def main() -> None:
    spell_arguments(as_flag)
    declare_command_line()
    log = logging.getLogger("mgce_ray")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="mgce")
    except (UserError, CampaignError, ReplayMismatch) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    finally:
        gc.freeze()  # collecting torch's objects as Python exits would take a second
