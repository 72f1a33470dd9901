# The work of a test guest.
export PODHOLD_TEST_BINARY=/opt/podhold PODHOLD_TEST_ACTOR=/opt/actor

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
[ $result = passed ]
