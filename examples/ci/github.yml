# Save as .github/workflows/oprig.yml, and put the git URL of oprig into OPRIG_SOURCE.
# To use a lab, set the variable OPRIG_SERVER and the secret OPRIG_TOKEN. Without them, and on a
# fork's pull request, which gets no secret, the jobs run on this machine.
name: oprig
on: [push, pull_request]
permissions:
  contents: read
jobs:
  oprig:
    runs-on: ubuntu-latest
    env:
      OPRIG_SOURCE: https://git.example.com/oprig.git
      OPRIG_SERVER: ${{ secrets.OPRIG_TOKEN && vars.OPRIG_SERVER || '' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # PyPI's own torch would bring gigabytes of CUDA.
      - run: pip install --no-deps torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
      - run: pip install "oprig$EXTRAS @ git+$OPRIG_SOURCE" torch==2.13.0
        env:
          EXTRAS: ${{ env.OPRIG_SERVER == '' && '[service,worker,tflite,pinned]' || '' }}
      # With a lab that has a run of main, add: --baseline branch=main --regressions-only
      # `exec` lets a cancelled build's signal reach oprig, which then cancels its run.
      - run: exec oprig run tests/ops.json --junit oprig.xml --markdown "$GITHUB_STEP_SUMMARY"
        env:
          OPRIG_TOKEN: ${{ secrets.OPRIG_TOKEN }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: oprig
          path: oprig.xml
