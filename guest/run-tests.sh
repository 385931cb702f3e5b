#!/usr/bin/env bash
# Runs the end-to-end tests, on the host or in a guest: run-tests.sh PROGRAM [LIBTEST ARGUMENTS...]
#
# They time real sleeps, so a pause of the virtual machine can fail any of them. If no more than
# two fail, each must then pass three times in a row, and is named as unsteady.
set -u
if [[ $("$@" --list) != *': test'* ]]; then
	echo 'no test matches'
	exit 1
fi
if [[ ${HOLDUP_GUEST:-} == stock ]]; then
	# Linux 6.1 leaves loopback traffic to ksoftirqd while that waits for a CPU, which hides the sender.
	chrt --fifo --pid 2 "$(grep -slx ksoftirqd/0 /proc/[0-9]*/comm | cut -d/ -f3)" || exit
fi

log=$(mktemp)
trap 'rm "$log"' EXIT
"$@" | tee "$log"
status=${PIPESTATUS[0]}
((status == 0)) && exit 0

mapfile -t failed < <(sed -n 's/^test \([^ ]*\) \.\.\. FAILED$/\1/p' "$log")
# Without its last line, the program died and some tests never ran.
if ((${#failed[@]} > 2)) || ! grep -q "^test result: FAILED.* ${#failed[@]} failed;" "$log"; then
	exit "$status"
fi
for _ in 1 2 3; do
	"$1" --exact --test-threads=1 --quiet "${failed[@]}" || exit
done
echo "UNSTEADY (failed once, then passed three times): ${failed[*]}"
