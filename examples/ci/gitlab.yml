# Add to .gitlab-ci.yml. Set the variables OPRIG_SERVER, OPRIG_SOURCE (a git URL of oprig) and
# OPRIG_TOKEN (masked). The commit, the branch and this build become labels.
oprig:
  image: python:3.11
  script:
    - pip install "oprig @ git+$OPRIG_SOURCE"
    # Once main has a run, add: --baseline branch=main --regressions-only
    - oprig run tests/ops.json --junit oprig.xml
  artifacts:
    when: always
    reports:
      junit: oprig.xml
