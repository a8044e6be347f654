# Source this from a script, to restart that script inside a Slurm cluster of three nodes.
# It needs root, Debian's slurm-wlm, munge and iproute2, and the environment of `make test`.
# Slurm lives in network, mount and process namespaces of its own, so nothing outlasts the script.
# Each node has a slurmd of its own, and NODE_CPUS processors. `work` is a folder to work in.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if [ $$ != 1 ]; then
    exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi

export PATH="$root/.venv/bin:$PATH"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir "$work/state"

ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs tmpfs /etc/slurm  # the plugin strips SLURM_CONF, so it has to be the default file
cat > /etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool.%n
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.%n.pid
SlurmdTimeout=30
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
NodeName=node[1-3] NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=[7001-7003] CPUs=${NODE_CPUS:-8} RealMemory=6000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

(umask 077 && head -c 1024 /dev/urandom > "$work/munge.key")
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" 2> "$work/munged.log" &
sleep 1
slurmctld -D 2> "$work/slurmctld.log" &
for node in node1 node2 node3; do
    mkdir "$work/spool.$node"
    slurmd -D -N $node 2> "$work/slurmd.$node.log" &
done
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format %t)" = idle ] && break
    sleep 1
done

run_on_slurm() {
    tokgate run --profile profiles/slurm --slurm-status-command squeue --slurm-no-account \
        --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 "$@"
}
