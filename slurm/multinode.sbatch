#!/usr/bin/env bash
# A sweep on several nodes: slurm/submit --nodes=4 multinode model=llava schedule.lambda=0.05,0.1
#SBATCH --job-name=steerexp-multinode
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
source "${STEEREXP_SLURM:=$SLURM_SUBMIT_DIR/slurm}/job.sh"

head=$(python -c 'import socket; print(socket.gethostbyname(socket.gethostname()))')
port=$((6380 + SLURM_JOB_ID % 1000))  # jobs may share a node
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
if [[ $head == 127.* ]]; then
    if ((SLURM_JOB_NUM_NODES > 1)); then
        echo "error: $(hostname) resolves to $head, which the other nodes cannot reach" >&2
        exit 1
    fi
    export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0  # keeps Ray on loopback, on Linux too
fi

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "$STEEREXP_SLURM/ray-node" "$head" "$port" &
nodes=$!
# Not `ray stop`, which would also end the user's other Ray jobs on these nodes.
trap 'scancel --signal=TERM "$SLURM_JOB_ID" && wait $nodes || true' EXIT

until (: < "/dev/tcp/$head/$port") 2> /dev/null; do
    kill -0 $nodes  # or Ray did not start, and the job ends here
    sleep 1
done
steerexp --multirun "$@" "hydra.sweeper.address='$head:$port'" \
    "hydra.sweeper.nodes=$SLURM_JOB_NUM_NODES"
