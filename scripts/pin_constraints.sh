#!/usr/bin/env bash
# Rewrites constraints.txt from what .venv holds.
set -euo pipefail
cd "$(dirname "$0")/.."
{
  echo "# The versions that the project is tested with. scripts/pin_constraints.sh writes this file."
  # Without its local suffix, such as +cpu, a pin accepts any build of that version.
  .venv/bin/pip list --format=freeze --exclude mgce-ray --exclude pip --exclude setuptools | sed 's/+.*//'
} >constraints.txt
