#!/bin/sh
# For `git bisect run`, in a checkout of ExecuTorch. The arguments are those of `oprig run`.
oprig run "$@"
case $? in
    0) exit 0 ;;   # Good.
    1) exit 1 ;;   # Bad: a job failed.
    3) exit 125 ;; # No verdict, as the commit does not load or the lab has a fault: skip it.
    *) exit 255 ;; # A mistake in the command, or Ctrl-C: stop bisecting.
esac
