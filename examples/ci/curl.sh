#!/bin/sh
# Runs a suite with curl alone, writes oprig.xml, and fails unless every job is as expected.
# Usage: OPRIG_SERVER=… OPRIG_TOKEN=… sh curl.sh RUN.json
set -eu

# Answers go to a file, which curl empties before a retry. A pipe would keep the failed one too.
answer=$(mktemp)
trap 'rm -f "$answer"' EXIT
token=$(printf %s "${OPRIG_TOKEN:-none}" | tr -d '[:space:]')

api() {
    path=$1
    shift
    : >"$answer"
    # The token goes in on stdin, where `ps` cannot see it.
    printf 'Authorization: Bearer %s\n' "$token" |
        curl --silent --show-error --fail-with-body --retry 10 --retry-connrefused \
            --header @- --output "$answer" "$@" "${OPRIG_SERVER%/}$path" ||
        { cat "$answer" >&2; exit 2; }
}

# An earlier report must not be read as this run's.
rm -f oprig.xml

# With the key, a retry cannot make a second run.
api "/v1/runs?limit=0" --header "Idempotency-Key: $(hostname)-$$-$(date +%s)" --data-binary "@$1"
id=$(sed -n 's/^{"id":"\([^"]*\)".*/\1/p' "$answer")

while grep -q '"finished_at":null' "$answer"; do
    api "/v1/runs/$id?limit=0&wait=30"
done

api "/v1/runs/$id/junit.xml"
cat "$answer" >oprig.xml
grep -q '<testsuites [^>]*failures="0" errors="0"' oprig.xml
