#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: sets the machine up, runs /job, leaves its status in /io, powers off.
# Any failure before the job ends this script, which panics the kernel and so stops the emulator.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /dev /io /host
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*.ko; do insmod "$module"; done

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share io /io cache=none

# A bare guest has nothing but busybox and what the initramfs holds.
if [ -e /bare ]; then
	root=
	mkdir -p /sys /tmp /run
else
	root=/host
	mkdir /beneath
	share host /beneath ro,cache=loose
	if [ -e /own-system ]; then share system /host ro,cache=loose; else mount -o bind /beneath /host; fi
	mount -t proc proc /host/proc
	mount -t devtmpfs dev /host/dev
fi
mount -t sysfs sys "$root/sys"
mount -t tracefs tracefs "$root/sys/kernel/tracing"
mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
mkdir -p "$root/dev/pts" "$root/dev/shm"
mount -t devpts devpts "$root/dev/pts"
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin"
ln -s fd/1 "$root/dev/stdout"
ln -s fd/2 "$root/dev/stderr"
for folder in /tmp /run /dev/shm; do mount -t tmpfs tmpfs "$root$folder"; done

if [ -n "$root" ]; then
	# A checkout under /tmp must show through the new /tmp, and any through a system of the guest's own.
	while read -r folder; do
		mkdir -p "$root$folder"
		mount -o bind "/beneath$folder" "$root$folder"
	done </visible
	target=$(cat /target)
	mount -t tmpfs tmpfs "$root$target/tmp"
	share out "$root$target/guest" cache=mmap
fi
mkdir "$root/run/disk"
mount -t ext4 /dev/vda "$root/run/disk"
chmod 1777 "$root/run/disk"
ip link set lo up

cp /job /bin/busybox "$root/run/"
# The planting module was the last.
cp "$module" "$root/run/holdup_plant.ko"
: >/io/started
set +e
# Through a pipe, as on a host. The job is over when its shell ends, whatever it left running.
mkfifo /output
cat /output >/io/output &
reader=$!
if [ -n "$root" ]; then
	# A chroot alone would not do: tests make mount namespaces and enter those of others.
	unshare -m sh -c 'cd /host && mount --move . / && exec chroot . /run/busybox sh /run/job'
else
	sh /run/job
fi </dev/null >/output 2>&1
status=$?
(sleep 2 && kill "$reader") &
wait "$reader"
sync
echo "$status" >/io/status
poweroff -f
