"""The package's logger. The command line prints it on standard error."""

import logging

log = logging.getLogger("mgce_ray")
