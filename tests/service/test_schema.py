"""No request that the OpenAPI document can inspire gets a 500."""

import subprocess
import sys

from tools.lab.processes import clean_environment


def test_schemathesis_finds_no_server_error(lab, database_url, tmp_path):
    api = lab.api(OPRIG_DATABASE=database_url)
    # Nothing would ever end a wait here.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--phases=examples,fuzzing", "--max-examples=8"]
    command += ["--seed=0", "--suppress-health-check=all", "--no-shrink"]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "generated" in done.stdout
    assert "Traceback" not in api.log.read_text()
