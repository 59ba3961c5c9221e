#!/bin/sh
# Installs the Debian packages that the tests need and pip cannot bring.
set -eu

packages="chromium curl gcc g++ gcc-arm-none-eabi libnewlib-arm-none-eabi libvulkan1 mesa-vulkan-drivers"
packages="$packages nginx postgresql qemu-system-arm redis-server rsync sqlite3"

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. The tests need your system's own: $packages"
    exit 0
fi

missing=
for package in $packages; do
    dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing"
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086 # one word for each package
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
