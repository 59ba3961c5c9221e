#!/bin/sh
# Runs a suite with curl alone, writes oprig.xml, and fails unless every job is as expected.
# Usage: OPRIG_SERVER=… OPRIG_TOKEN=… sh curl.sh RUN.json
set -eu

api() {
    path=$1
    shift
    # The token goes in on stdin, where `ps` cannot see it.
    echo "Authorization: Bearer ${OPRIG_TOKEN:-none}" |
        curl --silent --show-error --fail-with-body --retry 10 --retry-connrefused \
            --header @- "$@" "$OPRIG_SERVER$path"
}

# With the key, a retry cannot make a second run.
key="Idempotency-Key: $(hostname)-$$-$(date +%s)"
run=$(api "/v1/runs?limit=0" --header "$key" --data-binary "@$1") || { echo "$run" >&2; exit 2; }
id=$(echo "$run" | sed -n 's/^{"id":"\([^"]*\)".*/\1/p')

while echo "$run" | grep -q '"finished_at":null'; do
    run=$(api "/v1/runs/$id?limit=0&wait=30")
done

api "/v1/runs/$id/junit.xml" --output oprig.xml
grep -q '<testsuites [^>]*failures="0" errors="0"' oprig.xml
