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
check() {
    echo "[$(uname -r), $PODHOLD_TEST_ATTACH] $*"
    # The pipe keeps terminal escapes out of the log.
    (set -o pipefail; "$@" 2>&1 < /dev/null | cat) || result=failed
}
# The host gives these two variables on the kernel's command line.
doctor_finds_no_limit() {
    # Left to itself, podhold has to choose fentry.
    podhold doctor --attach "${PODHOLD_TEST_ATTACH/fentry/auto}" > /tmp/doctor
    cat /tmp/doctor
    grep -q "attached ($PODHOLD_TEST_ATTACH)" /tmp/doctor && [ "$(grep -c '^ok' /tmp/doctor)" = 4 ]
}
check doctor_finds_no_limit
check scratch --quiet $(echo "$FILTERS" | tr , " ")
echo "guest $result"
# Waits until the serial port has sent everything.
stty sane
reboot -f
