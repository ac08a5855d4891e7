# The guest's life on the host's files: it sets up its RDMA device, runs the job and powers off.
# A failure ends the first process, and so the guest, with the reason on its console.
set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run/tmp TMPDIR=/run/tmp
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
ln -s /proc/self/fd/1 /dev/stdout
ln -s /proc/self/fd/2 /dev/stderr
ulimit -l unlimited
echo 64 >/proc/sys/vm/nr_hugepages
echo localhost >/proc/sys/kernel/hostname

echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
echo 1 >/proc/sys/net/ipv4/conf/default/accept_local
ip link set lo up

add_veth_pair() {
  ip -batch - <<'LINKS'
link add veth0 type veth peer name veth1
address add 192.0.2.1/24 dev veth0
address add 192.0.2.2/24 dev veth1
link set veth0 up
link set veth1 up
LINKS
}

# Repeats a command until it succeeds, for two minutes at most: drivers probe in the background.
await() {
  local end=$((SECONDS + 120))
  until "$@" 2>/dev/null; do
    ((SECONDS < end)) || { dmesg | tail -n 40; echo "never succeeded: $*"; exit 1; }
    sleep 0.1
  done
}
. /run/job/device.sh

# The serial port can be opened only once, and programs may reopen their output: hence the pipe.
set +e
exec 3> >(exec cat >/dev/vport?p1)
relay=$!
bash /run/job/job.sh </dev/null >&3 2>&3 3>&-
echo $? >/run/job/status
exec 3>&-

# What the job left running may hold the pipe open.
(sleep 3 && kill $relay) &
wait $relay
sync
exec /run/busybox poweroff -f
