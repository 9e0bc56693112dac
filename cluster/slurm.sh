#!/usr/bin/env bash
# A campaign on Slurm, from an environment that has mgce-ray: sbatch cluster/slurm.sh run study.yaml --out runs/mine
# The nodes share your home folder, and with it Ray's token. A requeued job resumes.
#SBATCH --job-name=mgce-ray
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0
ray get-auth-token --generate >/dev/null
address="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p):6379"

# This starts Ray on every node, and the command on the head. Afterwards it stops every Ray of yours on those nodes.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  ray symmetric-run --address "$address" --min-nodes "$SLURM_JOB_NUM_NODES" --num-cpus="$SLURM_CPUS_PER_TASK" \
  -- mgce "$@" --address auto
