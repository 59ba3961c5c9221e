#!/bin/sh
# Installs oprig as a user would, outside the checkout, and runs the first suite each way:
# from a wheel, from a git URL, and with the bare client against a server. It takes some minutes.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$folder"' EXIT
cd "$folder"
cp "$checkout/examples/first.yaml" .
"$checkout/.venv/bin/python" -m build --wheel --outdir . "$checkout" >/dev/null
wheel=$(ls "$folder"/*.whl)

# The pip that comes with Python 3.11 refuses a git URL with no host.
for way in "wheel:oprig[all,pinned] @ file://$wheel" "git:oprig[all,pinned] @ git+file://localhost$checkout"; do
    name=${way%%:*}
    echo "== $name"
    python3 -m venv "$name"
    # shellcheck disable=SC2086 # two words, or none
    "$name/bin/pip" install --quiet --no-deps torch==2.13.0 ${TORCH_INDEX:+--index-url $TORCH_INDEX}
    "$name/bin/pip" install --quiet "${way#*:}"
    "$name/bin/oprig" run first.yaml
done

echo "== the bare client"
python3 -m venv bare
bare/bin/pip install --quiet "$wheel"
if bare/bin/pip show --quiet torch 2>/dev/null; then
    echo "the bare install has torch" >&2
    exit 1
fi
mkfifo started
wheel/bin/oprig serve --port 0 --log-level warning >started &
server=$!
bare/bin/oprig run first.yaml --server "$(head -n 1 started | grep -o 'http://[^ ]*')"
