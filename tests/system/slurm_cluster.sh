#!/usr/bin/env bash
# A SLURM cluster of two nodes, with all its files in the folder $1. The daemons listen on every
# address, so tests/test_slurm.py gives this script a network namespace with only loopback in it.
set -euo pipefail
cd "$1"

ip link set lo up
ip address add 127.0.0.2/8 dev lo # or getaddrinfo finds no configured address family
mkdir state n1 n2
head -c 128 /dev/urandom >munge.key
chmod 400 munge.key

cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n.pid
SlurmdSpoolDir=$PWD/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=60
MinJobAge=3600
ReturnToService=2
NodeName=n1 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=17001 CPUs=2
NodeName=n2 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=17002 CPUs=2
PartitionName=usual Nodes=n1,n2 Default=YES PriorityTier=1 GraceTime=300
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
CONF
export SLURM_CONF=$PWD/slurm.conf

munged -F -f --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munge.pid" --seed-file="$PWD/munge.seed" &
until [[ -S munge.socket ]]; do
    kill -0 $!
    sleep 0.1
done
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
wait -n
