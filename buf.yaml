version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  ignore:
    - proto/inference  # Its names are the protocol's, not ours.
