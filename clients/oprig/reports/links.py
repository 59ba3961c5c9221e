"""Makes the dashboard's address for a run or a job."""

from urllib.parse import urlsplit


def run_link(server: str, run_id: str, base_id: str | None = None) -> str:
    return f"{_dashboard(server)}runs/{run_id}" + (f"?base={base_id}" if base_id else "")


def job_link(server: str, job_id: str) -> str:
    return f"{_dashboard(server)}jobs/{job_id}"


def _dashboard(server: str) -> str:
    url = urlsplit(server if "://" in server else f"http://{server}")
    # A link ends up in a build's log, so a password in the address is left out.
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/#/"
