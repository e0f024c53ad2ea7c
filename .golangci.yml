version: "2"

run:
  # Wait for another run to finish instead of failing.
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        back-ends:
          files: ["**/ofi/**", "**/ib/**", "**/endpoint/transport/**", "**/plugin/rails/**"]
          deny:
            - { pkg: "weft/endpoint$", desc: "back ends know only endpoint/transport" }
            - { pkg: "weft/endpoint/internal", desc: "back ends know only endpoint/transport" }
            - { pkg: "weft/plugin$", desc: "imports point down" }
        engine:
          files: ["**/endpoint/**"]
          deny:
            - { pkg: "weft/ofi", desc: "the engine knows no back end" }
            - { pkg: "weft/ib", desc: "the engine knows no back end" }
            - { pkg: "weft/plugin", desc: "imports point down" }
            - { pkg: "unsafe", desc: "raw addresses belong in internal/sys" }
        state-machines:
          files: ["**/endpoint/internal/flow/**", "**/endpoint/internal/route/**", "**/endpoint/internal/share/**", "**/endpoint/internal/meter/**"]
          deny:
            - { pkg: "sync", desc: "the caller locks" }
            - { pkg: "os", desc: "no I/O" }
            - { pkg: "net$", desc: "no I/O" }
            - { pkg: "golang.org/x/sys", desc: "no I/O" }
            - { pkg: "weft/internal/control", desc: "return the message, and let the caller send it" }
            - { pkg: "weft/endpoint/internal/poll", desc: "return the work, and let the caller schedule it" }
        ground-floor:
          files: ["**/internal/**", "!**/internal/tool/**", "!**/endpoint/**", "!**/plugin/**", "!**/test/**"]
          deny:
            - { pkg: "weft/endpoint", desc: "imports point down" }
            - { pkg: "weft/ofi", desc: "imports point down" }
            - { pkg: "weft/ib", desc: "imports point down" }
            - { pkg: "weft/plugin", desc: "imports point down" }
        library:
          files: ["$all", "!**/internal/tool/**", "!**/cmd/**", "!**/test/**"]
          deny:
            - { pkg: "weft/internal/tool", desc: "only the command needs it" }
            - { pkg: "github.com/spf13", desc: "the library's dependencies stay few" }
            - { pkg: "github.com/prometheus", desc: "the library's dependencies stay few" }
        shipped:
          files: ["$all", "!$test", "!**/test/**"]
          deny:
            - { pkg: "weft/test", desc: "nothing shipped lives under test/" }
    forbidigo:
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After.*|NewTi.*|Tick)$', msg: "take the time as an argument" }
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - { linters: [forbidigo], path-except: "endpoint/internal/(flow|route|share|meter)/" }
    presets:
      # Unchecked errors of Close, Flush, printing and the like.
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
