#!/bin/sh
# Runs a command with a labgrid place as its board: with-place.sh PLACE oprig worker --server URL
set -eu
export LG_PLACE="$1"
shift

labgrid-client acquire
folder=$(mktemp -d)
# The export lasts as long as its process, which also keeps any SSH tunnel open.
labgrid-client --config "$(dirname "$0")/env.yaml" export --format shell "$folder/port" &
exporting=$!
trap 'kill $exporting 2>/dev/null || true; rm -r "$folder"; labgrid-client release' EXIT
trap 'exit 130' INT TERM
until [ -s "$folder/port" ]; do
    kill -0 $exporting
    sleep 0.2
done
. "$folder/port"

# These are the options that labgrid's own driver gives to pyserial.
export OPRIG_BOARD="rfc2217://$LG__BOARD_HOST:$LG__BOARD_PORT?ign_set_control&timeout=3"
export OPRIG_BOARD_BAUD="$LG__BOARD_SPEED"
export OPRIG_BOARD_RESET="labgrid-client power cycle"
"$@"
