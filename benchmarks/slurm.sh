#!/usr/bin/env bash
# Trains on a real one-node Slurm, through a SIGKILL of the command and a requeue of the head. Checks that options
# arrive as typed, that no job is left, and that the policy equals a local run's.
# Needs root and Debian's packages: apt-get install slurm-wlm munge. The cluster lives in a temporary folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
PATH=$root/.venv/bin:$PATH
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
AuthInfo=socket=$work/munge.socket,cred_expire=10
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

out="$work/it's 100%j \\ of %x"
comment='007 "a" \b #c'
run=(python -m hytq train --env "$root/benchmarks/slow_walk.py:SlowWalk" --horizon 10 --divergence kl --iterations 12)
on_slurm=("${run[@]}" --launch slurm --actors 2 --slurm partition=main --slurm "comment=$comment" --slurm requeue=true)
collected() { [ -e "$out/online/00000$1.npz" ] && echo yes; }

"${on_slurm[@]}" --out "$out" &
await yes collected 1
[ "$(squeue --noheader --name=hytq-head --format=%k)" = "$comment" ]
kill -KILL $!
killed=$SECONDS
await "" squeue --noheader
echo "the jobs were gone $((SECONDS - killed)) s after SIGKILL of the command"

out=$work/50%x && mv "$work"/it* "$out"
"${on_slurm[@]}" --out "$out" --resume &
await yes collected 4
scontrol requeue "$(squeue --noheader --name=hytq-head --format=%i)"
wait $!
await "" squeue --noheader
[ -s "$out/slurm/head.out" ]
"${run[@]}" --out "$work/local"
cmp "$out/policy.npz" "$work/local/policy.npz"
echo "the policy trained on Slurm equals the local one, and no job is left"
