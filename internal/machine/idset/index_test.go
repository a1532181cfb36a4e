package idset

import (
	"math/rand/v2"
	"testing"

	"github.com/oncelog/oncelog/internal/storage/idstore"
)

func TestIndexMatchesAMap(t *testing.T) {
	r, model := rand.New(rand.NewPCG(1, 2)), map[idstore.Fingerprint]*grant{}
	var x index
	for step := range 50_000 {
		// A few homes on both sides of the end make long runs that wrap.
		f := idstore.Fingerprint{Hi: r.Uint64N(12), Lo: r.Uint64N(16) - 8}
		if x.get(f) != model[f] || x.locks != len(model) {
			t.Fatalf("step %d: the index differs at %v", step, f)
		}
		if model[f] == nil {
			model[f] = new(grant)
			x.add(f, model[f])
		} else {
			delete(model, f)
			x.remove(f)
		}
	}
	x.resize(8 * indexSlotsKept)
	x.shrink()
	for f, g := range model {
		if x.get(f) != g || len(x.slots) != indexSlotsKept {
			t.Fatalf("after shrinking to %d slots the index differs at %v", len(x.slots), f)
		}
	}
}
