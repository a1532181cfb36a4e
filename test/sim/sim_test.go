package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
)

const (
	quickSeeds = 6
	acts       = 25
)

// seeds reads ONCELOG_SIM_SEEDS, which is a count or a half-open range such as 40-41.
func seeds(t *testing.T) (from, to uint64) {
	text, set := os.LookupEnv("ONCELOG_SIM_SEEDS")
	if !set {
		return 0, quickSeeds
	}
	first, last, ranged := strings.Cut(text, "-")
	if !ranged {
		first, last = "0", text
	}
	from, badFrom := strconv.ParseUint(first, 10, 64)
	to, badTo := strconv.ParseUint(last, 10, 64)
	if badFrom != nil || badTo != nil {
		t.Fatalf("ONCELOG_SIM_SEEDS is %q: give a count, or a range such as 40-41", text)
	}
	return from, to
}

func simulate(t *testing.T, seed uint64, story func(*world)) {
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed)
		defer w.close()
		story(w)
	})
}

func TestSimulation(t *testing.T) {
	from, to := seeds(t)
	seen := map[string]int{}
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("replay: ONCELOG_SIM_SEEDS=%d-%d go test ./test/sim -run TestSimulation -count 20 -failfast", seed, seed+1)
				}
			})
			simulate(t, seed, func(w *world) {
				h := newHistory(w)
				stop := h.run()
				defer stop()
				x := &nemesis{world: w, random: rand.New(rand.NewPCG(seed, 99)), mayWipe: seed%3 == 0, mayFail: seed%3 == 1, failed: map[*node]bool{}}
				x.rampage(acts)
				stop()
				h.verify()
				w.close()
				for event, n := range w.seen {
					seen[event] += n
				}
			})
		})
	}
	t.Log(seen)
	for _, event := range []string{"snapshots", "deltas", "duplicates", "transactions", "ID verdicts",
		"cursor acks", "late acks refused", "group commits", "stale commits refused", "records trimmed behind readers",
	} {
		if seen[event] == 0 && to-from >= quickSeeds && !t.Failed() {
			t.Errorf("no run had any %s", event)
		}
	}
}
