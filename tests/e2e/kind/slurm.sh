#!/bin/sh
# Starts Slurm in a Debian container, with one external node, and prints a token.
# Usage: slurm.sh NODE ADDRESS
set -eu

cat >/etc/slurm/slurm.conf <<CONF
ClusterName=kind
SlurmctldHost=$(uname -n)(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/tmp/state
SlurmctldPidFile=/tmp/state/pid
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=/etc/slurm/jwt.key
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MailProg=/bin/true
MaxNodeCount=10
PartitionName=slurm-bridge Nodes=ALL Default=YES
CONF
head -c 32 /dev/urandom | install -o slurm -m 600 /dev/stdin /etc/slurm/jwt.key
install -d -o slurm /tmp/state
install -d -o munge /run/munge

chroot --userspec=munge:munge / munged --force >&2
chroot --userspec=slurm:slurm / slurmctld >&2
until scontrol ping >&2; do sleep 0.2; done # the caller sets the time limit
scontrol create "NodeName=$1" "NodeAddr=$2" State=External CPUs=2 RealMemory=2000 >&2
SLURM_JWT=daemon SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files \
    setsid chroot --userspec=nobody:users / slurmrestd -a rest_auth/jwt -s slurmctld 0.0.0.0:6820 \
    </dev/null >/tmp/slurmrestd.log 2>&1 &
until bash -c ': </dev/tcp/127.0.0.1/6820' 2>/dev/null; do sleep 0.2; done
scontrol token username=slurm lifespan=86400
