#!/bin/sh
# shellcheck disable=SC2154
# Saves the caller's environment for the tasks, so that it has no effect on the step's own programs.

# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common
if [ ! -e "$_state/pod" ]; then
    echo "srun: error: the image lacks basic programs such as sed and mkfifo;" \
        "submit with --busybox-image=busybox:stable." >&2
    exit 1
fi
_umask=$(umask)
umask 077
environment > "$_state/environment.$$" || exit
exec env -i /bin/sh "$_files/step" "$_umask" "$@"
