#!/busybox sh
# The guest's first process: it loads the drivers and makes the host's files its root.
set -e
for module in /modules/*.ko; do
  [ ! -e "$module" ] || /busybox insmod "$module"
done

share=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o $share,ro,cache=loose host /host
/busybox mount -t proc proc /host/proc
/busybox mount -t sysfs sys /host/sys
/busybox mount -t devtmpfs dev /host/dev
/busybox mkdir /host/dev/shm /host/dev/pts
/busybox mount -t tmpfs shm /host/dev/shm
/busybox mount -t devpts pts /host/dev/pts
/busybox mount -t tmpfs run /host/run
/busybox mkdir -m 1777 /host/run/job /host/run/tmp
/busybox mount -t 9p -o $share job /host/run/job
/busybox mount -t 9p -o $share,cache=loose writable "/host$(/busybox cat /host/run/job/writable)"
/busybox cp /busybox /host/run/busybox
exec /busybox switch_root /host /bin/bash /run/job/boot.sh
