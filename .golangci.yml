version: "2"
run:
  build-tags: [dpdk, guest, spdk]
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, unconvert, usetesting]
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
