#!/usr/bin/env bash
# From an environment that has tiltlab:  sbatch deploy/slurm.sh study.yaml "$HOME/study.duckdb"
#SBATCH --job-name=tiltlab
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail
experiment=$1 store=$2

# Without this file, Ray asks cloud metadata addresses who hosts it.
[[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' > ~/ray_bootstrap_config.yaml
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=$((20000 + SLURM_JOB_ID % 10000))
resources=(--num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" --disable-usage-stats --block)

srun --nodes=1 --ntasks=1 --nodelist="$head" ray start --head --port "$port" "${resources[@]}" &
for _ in {1..60}; do ray health-check --address "$head:$port" 2>/dev/null && break; sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
  workers=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$workers" --ntasks="$workers" --exclude="$head" ray start --address "$head:$port" "${resources[@]}" &
fi

# tiltlab refuses a cluster that is too small, so wait until every node has joined.
timeout 300 python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

# Slurm ends the Ray processes with the job. A requeued job resumes from the store.
python -m tiltlab run "$experiment" --store "$store" --address "$head:$port"
