# All that differs from one cluster to the next. slurm/submit and every job read this file.

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project
# export SBATCH_TIMELIMIT=12:00:00

# Put the Python that has steerexp on the PATH.
# module load cuda
# source "$HOME/steerexp/.venv/bin/activate"

# Every node must see these folders.
# export STEEREXP_CACHE=/scratch/$USER/steerexp
# export HF_HOME=/scratch/$USER/huggingface

# Where compute nodes have no internet: download first, and upload W&B's runs afterwards.
# export HF_HUB_OFFLINE=1 WANDB_MODE=offline

: "${STEEREXP_MAX_REQUEUES:=10}"
