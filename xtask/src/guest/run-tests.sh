#!/bin/sh
# The init on a guest's disk. The host takes its last line for the result.
export PATH=/opt:/bin PODHOLD_TEST_BINARY=/opt/podhold PODHOLD_TEST_ACTOR=/opt/actor

mkdir -p /dev /proc /sys /run /tmp /var/tmp
chmod 1777 /tmp /var/tmp
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup

result=passed
for check in "podhold doctor" "podhold demo" "scratch holders:: tracing::"; do
    echo "[$(uname -r)] $check"
    # The pipe keeps terminal escapes out of the log.
    (set -o pipefail; $check 2>&1 < /dev/null | cat) || result=failed
done
echo "guest $result"
# Waits until the serial port has sent everything.
stty sane
reboot -f
