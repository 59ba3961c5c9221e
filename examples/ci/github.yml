# Save as .github/workflows/oprig.yml. Set the variables OPRIG_SERVER and OPRIG_SOURCE (a git URL
# of oprig), and the secret OPRIG_TOKEN. The commit, the branch and this build become labels.
name: oprig
on: [push, pull_request]
permissions:
  contents: read
jobs:
  oprig:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "oprig @ git+$OPRIG_SOURCE"
        env:
          OPRIG_SOURCE: ${{ vars.OPRIG_SOURCE }}
      # Once main has a run, add: --baseline branch=main --regressions-only
      # `exec` lets a cancelled build's signal reach oprig, which then cancels its run.
      - run: exec oprig run tests/ops.json --junit oprig.xml --markdown "$GITHUB_STEP_SUMMARY"
        env:
          OPRIG_SERVER: ${{ vars.OPRIG_SERVER }}
          OPRIG_TOKEN: ${{ secrets.OPRIG_TOKEN }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: oprig
          path: oprig.xml
