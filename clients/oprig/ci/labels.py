"""The commit, branch and build that a run belongs to."""

import os
from collections.abc import Mapping

GITHUB_BUILD = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")


def ci_labels(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Read them from GitHub Actions or GitLab CI. Elsewhere there are none."""
    get = environment.get
    found: dict[str, str | None] = {}
    if get("GITHUB_ACTIONS"):
        parts = list(map(get, GITHUB_BUILD))
        found = {
            "commit": get("GITHUB_SHA"),
            # In a pull request the ref is `12/merge`, and only the head ref names the branch.
            "branch": get("GITHUB_HEAD_REF") or get("GITHUB_REF_NAME"),
            "build": "{}/{}/actions/runs/{}".format(*parts) if all(parts) else None,
        }
    elif get("GITLAB_CI"):
        found = {
            "commit": get("CI_COMMIT_SHA"),
            "branch": get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or get("CI_COMMIT_REF_NAME"),
            "build": get("CI_JOB_URL") or get("CI_PIPELINE_URL"),
        }
    return {name: value for name, value in found.items() if value}
