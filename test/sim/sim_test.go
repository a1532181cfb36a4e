package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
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

func simulate(t *testing.T, seed uint64, story func(*world)) { simulateIn(t, seed, shape{}, story) }

func simulateIn(t *testing.T, seed uint64, s shape, story func(*world)) {
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed, s)
		defer w.close()
		story(w)
	})
}

// simulateSeeds tells a story for each seed, and wants each of the events to happen in some.
func simulateSeeds(t *testing.T, shapeOf func(seed uint64) shape, story func(*world), events ...string) {
	from, to := seeds(t)
	seen, test := map[string]int{}, t.Name()
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("replay: ONCELOG_SIM_SEEDS=%d-%d go test ./test/sim -run %s -count 20 -failfast", seed, seed+1, test)
				}
			})
			simulateIn(t, seed, shapeOf(seed), func(w *world) {
				story(w)
				w.close()
				for event, n := range w.seen {
					seen[event] += n
				}
			})
		})
	}
	t.Log(seen)
	if adopted, stored := seen["bytes adopted"], seen["bytes stored while staging"]; adopted < stored/2 && slices.Contains(events, "bytes adopted") {
		t.Errorf("only %d of %d bytes were written once", adopted, stored)
	}
	for _, event := range events {
		if seen[event] == 0 && to-from >= quickSeeds && !t.Failed() {
			t.Errorf("no run had any %s", event)
		}
	}
}

func newNemesis(w *world) *nemesis {
	return &nemesis{world: w, random: rand.New(rand.NewPCG(w.seed, 99)), mayWipe: w.seed%3 == 0, mayFail: w.seed%3 == 1, failed: map[*node]bool{}}
}

func TestSimulation(t *testing.T) {
	story := func(w *world) {
		h := newHistory(w)
		stop := h.run()
		defer stop()
		newNemesis(w).rampage(acts)
		stop()
		h.verify()
	}
	simulateSeeds(t, func(uint64) shape { return shape{} }, story, "snapshots", "deltas", "duplicates", "duplicates across partitions",
		"transactions", "ID verdicts", "cursor acks", "late acks refused", "group commits", "stale commits refused", "records trimmed behind readers",
		"bytes adopted", "bytes staged in vain")
}
