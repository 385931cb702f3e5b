#!/usr/bin/env bash
# Builds the rt guest's kernel from Debian's linux-source-6.12 into the folder $1.
# The build tree stays, because the planting module is compiled against it.
set -euo pipefail
out=$1
fragment=$(dirname "$(realpath "$0")")/rt.fragment

mkdir -p "$out/source" "$out/build"
tar -xf /usr/src/linux-source-6.12.tar.xz -C "$out/source" --strip-components=1
cd "$out/source"
make O="$out/build" tinyconfig
scripts/kconfig/merge_config.sh -m -O "$out/build" "$out/build/.config" "$fragment"
make O="$out/build" olddefconfig
make O="$out/build" -j"$(nproc)" bzImage modules
# Last, and in one step: the kernel counts as built once this file is there.
ln -f "$out/build/arch/x86/boot/bzImage" "$out/vmlinuz"
