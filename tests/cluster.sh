#!/usr/bin/env bash
# A one-machine SLURM cluster for the tests, from Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
#
#   tests/cluster.sh [--accounts] [--cgroups] COMMAND...
#
# starts it, runs the command with SLURM_CONF set, and stops it. It needs root. All of it lives in a network
# namespace that has only a loopback device, so it meets no other cluster. Its two GPUs are dummies.
#
# The command runs as `nobody`, who has no home and can read the checkout but not write to it.
#
# --accounts adds a database with accounts and QOS limits, from slurmdbd, mariadb-server-core and
# mariadb-client-core. --cgroups has the kernel limit each job's memory. It makes groups at the top of the
# machine's version 1 hierarchy, so use it only in a virtual machine of its own.
set -euo pipefail

if [[ -z ${IN_CLUSTER_NAMESPACE:-} ]]; then
  IN_CLUSTER_NAMESPACE=1 exec unshare --net "$0" "$@"
fi
while [[ $1 == --accounts || $1 == --cgroups ]]; do
  feature=${1#--}
  export "CLUSTER_HAS_${feature^^}=1"
  shift
done
ip link set lo up
# SLURM resolves addresses with AI_ADDRCONFIG, for which 127.0.0.1 does not count as having IPv4.
ip address add 127.0.0.2/8 dev lo

home=$(mktemp -d)
node=$(hostname -s)
user=nobody
daemons=()
export SLURM_CONF=$home/slurm.conf

stop() {
  scancel --user="$user" 2>/dev/null || true
  for _ in {1..50}; do
    [[ -n $(squeue --all --noheader 2>/dev/null) ]] || break
    sleep 0.2
  done
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$home"
}
trap stop EXIT

chmod 755 "$home"
mkdir "$home"/{database,state,spool,spool/"$node",spool/shared}
(umask 077 && head -c 128 /dev/urandom >"$home/key")
mknod "$home/gpu0" c 1 3
mknod "$home/gpu1" c 1 3
echo "Name=gpu Type=a100-80gb File=$home/gpu[0-1]" >"$home/gres.conf"

cat >"$SLURM_CONF" <<CONF
ClusterName=verisweep
SlurmUser=root
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$home/munge
MailProg=/bin/true
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool/%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd-%n.pid

JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
KillWait=2

SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0

# The node claims more than the machine may have, so that several tests' jobs run at once.
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=16 RealMemory=64000 Gres=gpu:a100-80gb:2
PartitionName=cores Nodes=$node Default=YES
# Jobs wait here for ever: a test sees what they ask for, or moves them on.
PartitionName=closed Nodes=$node State=DOWN
PartitionName=small Nodes=$node MaxMemPerNode=2400
PartitionName=brief Nodes=$node MaxTime=1

# A second node. Its hidden partition's jobs are preempted by an owner's job that takes all its cores.
NodeName=shared NodeHostname=$node NodeAddr=127.0.0.1 Port=6820 CPUs=8 RealMemory=8000
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=scavenger Nodes=shared Hidden=YES MaxTime=12
PartitionName=owners Nodes=shared PriorityTier=2
CONF

if [[ -n ${CLUSTER_HAS_CGROUPS:-} ]]; then
  printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup >>"$SLURM_CONF"
  printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainRAMSpace=yes >"$home/cgroup.conf"
else
  # SLURM then enforces memory by looking once a second.
  printf '%s\n' ProctrackType=proctrack/linuxproc TaskPlugin=task/none JobAcctGatherParams=OverMemoryKill \
    >>"$SLURM_CONF"
fi

give_up() {
  cat "$home/log" >&2
  echo "The cluster did not start." >&2
  exit 1
}

launch() {
  "$@" >>"$home/log" 2>&1 &
  daemons+=($!)
}
launch munged --foreground --force --socket="$home/munge" --key-file="$home/key" \
  --pid-file="$home/munged.pid" --seed-file="$home/seed"
until [[ -S $home/munge ]] || ((SECONDS > 10)); do sleep 0.05; done

keep_accounts() {
  # By default MariaDB reserves 8 TB of addresses, which a small virtual machine lacks.
  local options=(--no-defaults --user=root --datadir="$home/database" --loose-innodb-buffer-pool-size-max=128M)
  mariadb-install-db "${options[@]}" >>"$home/log" 2>&1 || give_up
  launch mariadbd "${options[@]}" --socket="$home/database/socket" --bind-address=127.0.0.1 --skip-grant-tables
  printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1 \
    AccountingStoragePass="$home/munge" AccountingStorageEnforce=limits,qos >>"$SLURM_CONF"
  (umask 077 && printf '%s\n' DbdHost="$node" DbdAddr=127.0.0.1 AuthInfo=socket="$home/munge" \
    PidFile="$home/slurmdbd.pid" StorageType=accounting_storage/mysql StorageHost=127.0.0.1 \
    >"$home/slurmdbd.conf")
  until [[ -S $home/database/socket ]] || ((SECONDS > 30)); do sleep 0.2; done
  launch slurmdbd -D
  until sacctmgr list cluster &>/dev/null || ((SECONDS > 40)); do sleep 0.5; done
  sacctmgr --immediate >>"$home/log" <<ACCOUNTS
add cluster verisweep
add qos queues MaxWall=3
add qos denies MaxWall=8 MaxTRESPerJob=mem=2000 Flags=DenyOnLimit
add qos single MaxSubmitJobsPerUser=1
add account physics
add user nobody,root Account=physics QOS=normal,queues,denies,single
ACCOUNTS
}
[[ -z ${CLUSTER_HAS_ACCOUNTS:-} ]] || keep_accounts
launch slurmctld -D -c
launch slurmd -D -N "$node"
launch slurmd -D -N shared

until [[ $(sinfo --noheader --partition=cores,owners --format=%T 2>/dev/null) == idle ]]; do
  ((SECONDS <= 60)) || give_up
  sleep 0.2
done

as_user=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
install -d -o nobody "$home/tmp"
program=$1
if [[ $1 == *python* ]] && ! "${as_user[@]}" env "$(command -v "$1")" -c "" 2>/dev/null; then
  # The interpreter lies in root's home. The system's one of the same version takes its place.
  version=$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  if "/usr/bin/python$version" -m venv --without-pip "$home/venv"; then
    "$1" -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
      >"$home/venv/lib/python$version/site-packages/libraries.pth"
    program=$home/venv/bin/python
  fi
fi
if ! "${as_user[@]}" test -r "$(realpath "$0")" -a -x "$(command -v "$program")"; then
  echo "The user nobody cannot read the checkout or run $1, so this runs as root." >&2
  user=root as_user=() program=$1
fi
set -- "$program" "${@:2}"
"${as_user[@]}" env HOME=/nonexistent USER=$user LOGNAME=$user \
  TMPDIR="$home/tmp" XDG_CACHE_HOME="$home/tmp/cache" "$@"
