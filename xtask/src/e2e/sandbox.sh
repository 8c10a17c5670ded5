#!/bin/sh
# Furnishes the new namespaces as a node, then runs a command under an init.
# Usage, in the cluster's folder: sandbox.sh NODE_ADDRESS API_ADDRESS COMMAND...
set -eu
[ $$ = 1 ] || { echo "sandbox.sh belongs in its own namespaces; run cargo xtask e2e" >&2; exit 2; }
node=$1 api=$2
shift 2

# A name that resolves with no DNS.
echo localhost >/proc/sys/kernel/hostname
ip link set lo up
ip address add "$api/32" dev lo
# Without an address of its own, a bridge takes that of a port, and changes it when that pod ends.
ip link add br0 address 02:00:0a:58:00:01 type bridge
ip address add "$node/24" dev br0
ip link set br0 up

# The kubelet and containerd write to fixed places below these.
mkdir -p root/run root/var/lib
mount --bind root/run /run
mount --bind root/var/lib /var/lib
mount --bind logs /var/log

# The kubelet sets these for the whole machine. It gets copies to write to.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
  kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  [ -e "/proc/sys/$setting" ] || continue
  copy=root/${setting##*/}
  cat "/proc/sys/$setting" >"$copy"
  mount --bind "$copy" "/proc/sys/$setting"
done

# Our cgroup becomes the top of each hierarchy.
while read -r hierarchy cgroup; do
  echo $$ >"$cgroup/cgroup.procs"
  mount --bind "$cgroup" "$hierarchy"
done <cgroups

# Volumes that the kubelet mounts must reach the containers.
mount --make-rshared /

# Version 2 hands controllers down only from a cgroup with no processes, so they move to a leaf.
exec unshare --cgroup sh -euc '
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
  fi
  exec catatonit -- "$@"' sh "$@"
