"""`oprig prune` frees a disk that is full."""

import resource
import subprocess
import sys

import pytest

from tests.service.full_disk import old_blob
from tests.service.test_store import StoreDriver, opened
from tests.serving import OPRIG, PATIENCE_S, ROOT, clean_environment


def test_prune_frees_a_file_system_that_is_really_full(tmp_path):
    # In a namespace of its own, which needs no root and leaves nothing mounted.
    script = 'mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if subprocess.run(["env", *mounted, "true"]).returncode:
        pytest.skip("this system lets no process mount a file system")
    subprocess.run(
        [*mounted, sys.executable, "-m", "tests.service.full_disk", tmp_path],
        check=True,
        cwd=ROOT,
        env=clean_environment(),
        timeout=PATIENCE_S,
    )


def test_prune_deletes_old_blobs_even_if_it_can_write_nothing(tmp_path):
    with opened(f"sqlite:///{tmp_path}/oprig.db") as store:
        blob = old_blob(StoreDriver(store), tmp_path, 100)
    done = subprocess.run(
        [*OPRIG, "prune", "--keep-days=1", f"--data-dir={tmp_path}"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        capture_output=True,
        text=True,
        env=clean_environment(),
        timeout=PATIENCE_S,
    )
    assert "deleted 0 runs, 0 jobs, 1 blobs, but the database has no room" in done.stderr
    assert (done.returncode, blob.exists()) == (3, False)
