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
chooses_fentry() {
    podhold doctor | tee /dev/stderr | grep -q "attached (fentry)"
}
# The host gives both variables on the kernel's command line.
if [ "$PODHOLD_TEST_ATTACH" = fentry ]; then
    check chooses_fentry
else
    check podhold demo --attach tracepoint
fi
check scratch --quiet $(echo "$FILTERS" | tr , " ")
echo "guest $result"
# Waits until the serial port has sent everything.
stty sane
reboot -f
