"""A share is a part of a running job's data set, which an idle worker runs for it."""

from oprig.job.call import PlainName
from oprig.job.fields import Count, Digest, Request


class Share(Request):
    of: PlainName
    """This names the attempt that it is a part of. A worker keeps the job loaded under it."""
    program: Digest
    """The share is of no use unless it runs the same program as its job."""
    start: Count
    stop: Count
