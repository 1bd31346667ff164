#!/usr/bin/env bash
# Trains on a real one-node Slurm, and checks that the policy equals a local run's and that no job is left.
# Needs root and Debian's packages: apt-get install slurm-wlm munge. The cluster lives in a temporary folder.
set -euo pipefail
bin=$(cd "$(dirname "$0")/../.venv/bin" && pwd)
work=$(mktemp -d)
chmod 755 "$work"
daemons=()
trap 'kill "${daemons[@]}"; wait; rm -rf "$work"' EXIT

export SLURM_CONF=$work/slurm.conf
host=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=hytq
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=8
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
mkdir "$work/state" "$work/spool"
mungekey --create --keyfile "$work/munge.key"
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munged.pid" --seed-file "$work/munged.seed" 2>"$work/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D 2>"$work/slurmctld.log" &
daemons+=($!)
slurmd -D 2>"$work/slurmd.log" &
daemons+=($!)

# Waits up to a minute for a command to print the given text.
await() {
  for _ in $(seq 60); do
    [ "$("${@:2}" 2>/dev/null)" = "$1" ] && return
    sleep 1
  done
  echo "gave up waiting for '${*:2}' to print '$1'" >&2
  tail "$work"/*.log >&2
  exit 1
}
await idle sinfo --noheader --format=%T

run=("$bin/hytq" train --env "$bin/../../benchmarks/slow_walk.py:SlowWalk" --horizon 10 --divergence kl --iterations 4)
"${run[@]}" --launch slurm --actors 2 --slurm partition=main --out "$work/on-slurm"
await "" squeue --noheader
"${run[@]}" --out "$work/local"
cmp "$work/on-slurm/policy.npz" "$work/local/policy.npz"
echo "the policy trained on Slurm equals the local one, and no job is left"
