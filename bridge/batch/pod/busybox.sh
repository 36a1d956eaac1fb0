# shellcheck shell=sh
# The init container. It lends the pod its busybox, since an image may have no program that listens.

set -e
cd /slurm-bridge-run
rm -rf bin lib
mkdir bin lib
cp /bin/busybox lib/
# Unless it is static, it needs its own C library, and that library's loader.
loader=''
# shellcheck disable=SC2013
for file in $(sed -n 's|^[^/]*\(/.*\.so[.0-9]*\)$|\1|p' /proc/$$/maps | sort -u); do
    cp "$file" lib/
    case ${file##*/} in ld-* | ld64*) loader="$PWD/lib/${file##*/} --library-path $PWD/lib" ;; esac
done
# shellcheck disable=SC2016
printf '#!/bin/sh\nunset LD_PRELOAD\nexec %s %s "${0##*/}" "$@"\n' "$loader" "$PWD/lib/busybox" > lib/run
for name in awk cat date dd env grep head id mkdir mkfifo mv nc rm sed seq setsid sleep tail tee \
    timeout tr wc; do
    ln -s ../lib/run "bin/$name"
done
chmod -R a+rx bin lib
bin/nc --help 2>&1 | grep -q -e '-e PROG' || {
    echo "slurm-bridge: this busybox has no nc with -e; name another with --busybox-image." >&2
    exit 1
}
