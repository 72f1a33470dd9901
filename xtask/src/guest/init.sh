#!/bin/sh
# The init on a guest's disk. The host takes its last line for the result.
export PATH=/opt:/bin

mkdir -p /dev /proc /sys /run /tmp /var/tmp
chmod 1777 /tmp /var/tmp
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup

if sh /work; then echo "guest passed"; else echo "guest failed"; fi
# Waits until the serial port has sent everything.
stty sane
reboot -f
