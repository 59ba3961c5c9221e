"""Finds the repository, commit, branch and build that a run belongs to."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

GITHUB_BUILD = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")
# Where GitLab says that a request comes from, and where it goes to.
GITLAB_PROJECTS = (
    ("CI_MERGE_REQUEST_SOURCE_PROJECT_PATH", "CI_MERGE_REQUEST_PROJECT_PATH"),
    ("CI_MERGE_REQUEST_SOURCE_PROJECT_ID", "CI_MERGE_REQUEST_PROJECT_ID"),
    ("CI_EXTERNAL_PULL_REQUEST_SOURCE_REPOSITORY", "CI_EXTERNAL_PULL_REQUEST_TARGET_REPOSITORY"),
)

Found = dict[str, str | None]


def ci_labels(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Reads them from GitHub Actions or GitLab CI. Elsewhere there are none."""
    found: Found = {}
    if environment.get("GITHUB_ACTIONS"):
        found = _github(environment)
    elif environment.get("GITLAB_CI"):
        found = _gitlab(environment)
    return {name: value for name, value in found.items() if value}


def _github(environment: Mapping[str, str]) -> Found:
    get, event = environment.get, _github_event(environment.get("GITHUB_EVENT_PATH"))
    commit, branch, repository = get("GITHUB_SHA"), get("GITHUB_REF_NAME"), get("GITHUB_REPOSITORY")
    source, request = repository, None
    if started_by := event.get("workflow_run"):
        # The variables speak of the default branch here, whatever is being tested.
        commit, branch = started_by.get("head_sha"), started_by.get("head_branch")
        source = _full_name(started_by.get("head_repository"))
    elif head := event.get("pull_request", {}).get("head"):
        request = str(event["pull_request"].get("number") or branch)
        branch, source = get("GITHUB_HEAD_REF") or head.get("ref"), _full_name(head.get("repo"))
        if get("GITHUB_EVENT_NAME") == "pull_request_target":
            commit = head.get("sha")
    elif asked := _asked_for(event):
        # The variables speak of the default branch, and the event names no commit or branch.
        request, commit, branch, source = asked, None, asked, "pull"
    elif head_ref := get("GITHUB_HEAD_REF"):
        # With no event to read, all that shows a fork is a branch to be merged into its namesake.
        request, branch = branch, head_ref
        source = "fork" if head_ref == get("GITHUB_BASE_REF") else repository
    parts = list(map(get, GITHUB_BUILD))
    return {
        "repository": repository,
        "commit": commit,
        "branch": _branch(branch, fork=source if source != repository else None),
        "pull_request": request,
        "build": "{}/{}/actions/runs/{}".format(*parts) if all(parts) else None,
    }


def _asked_for(event: Mapping[str, Any]) -> str | None:
    """Returns the number of the pull request on which a comment has started this build."""
    issue, payload = event.get("issue") or {}, event.get("client_payload") or {}
    request = issue if "pull_request" in issue else payload.get("pull_request")
    return str(request.get("number", "")) or None if isinstance(request, dict) else None


def _github_event(path: str | None) -> dict[str, Any]:
    """A container that is given the variables may not be given the file."""
    return dict(json.loads(Path(path).read_bytes())) if path and Path(path).is_file() else {}


def _full_name(repository: Mapping[str, str] | None) -> str:
    """A fork that has been deleted is null."""
    return (repository or {}).get("full_name", "fork")


def _gitlab(environment: Mapping[str, str]) -> Found:
    get = environment.get
    forks = (get(a) for a, b in GITLAB_PROJECTS if get(a) and get(b) and get(a) != get(b))
    branch = get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or get("CI_COMMIT_REF_NAME")
    return {
        # A merge request's pipeline may run in the fork, and is still held against its target.
        "repository": get("CI_MERGE_REQUEST_PROJECT_PATH") or get("CI_PROJECT_PATH"),
        "commit": get("CI_COMMIT_SHA"),
        "branch": _branch(branch, fork=next(forks, None)),
        "pull_request": get("CI_MERGE_REQUEST_IID") or get("CI_EXTERNAL_PULL_REQUEST_IID"),
        "build": get("CI_JOB_URL") or get("CI_PIPELINE_URL"),
    }


def _branch(name: str | None, fork: str | None) -> str | None:
    """git allows no colon in a branch's name, so a fork's cannot pass for one of ours."""
    return f"{fork}:{name}" if fork and name else name
