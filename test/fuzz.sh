#!/usr/bin/env bash
# Runs every fuzz target for FUZZ (10m), JOBS at a time (one for each core), and prints how many inputs each tried.
# A finding is saved under its package's testdata/fuzz, where the ordinary tests replay it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export work time=${FUZZ:-10m} corpus=${XDG_CACHE_HOME:-$HOME/.cache}/oncelog/fuzz

targets=$(git grep -oE '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func | |' | grep -E "${ONLY:-.}")
for dir in $(cut -d' ' -f1 <<<"$targets" | uniq); do
  go test -c -fuzz . -o "$work/$dir/fuzz.test" "./$dir"
done

fuzz() {
  local log=$work/$1/$2.log
  # Minimizing each new input would take most of the time of the slower targets.
  if (cd "$1" && "$work/$1/fuzz.test" -test.run '^$' -test.fuzz "^$2\$" -test.fuzztime "$time" -test.parallel 1 \
    -test.fuzzminimizetime 1x -test.fuzzcachedir "$corpus/$1") >"$log" 2>&1; then
    echo "ok    $1 $2 $(grep -o 'execs: [0-9]*' "$log" | tail -1)"
  else
    echo "FAIL  $1 $2" && grep -v '^fuzz: elapsed' "$log" | head -40 && return 1
  fi
}
export -f fuzz
xargs -L1 -P "${JOBS:-$(nproc)}" bash -c 'fuzz "$@"' fuzz <<<"$targets"
