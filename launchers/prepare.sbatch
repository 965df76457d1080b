#!/usr/bin/env bash
# Prepare event logs on one node, so that no GPU waits for it.
#
#   sbatch --cpus-per-task=16 --mem=32G \
#       launchers/prepare.sbatch data.input='logs/*.csv' data.dir=data/shop
#
#SBATCH --job-name=dhsl-prepare
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# SLURM runs a copy of this file, but remembers where the original lies.
launchers=${DHSL_LAUNCHERS:-$(scontrol show job "${SLURM_JOB_ID:?submit this file with sbatch}" |
    sed -n '/^ *Command=/ { s///; s|/[^/]*\.sbatch\( .*\)\?$||; p; }' | sed -n 1p)}
# shellcheck source=launchers/common.sh
source "$launchers/common.sh"

exec "$DHSL_PYTHON" -u -m dhsl_dist.prepare "$@"
