package claim

import (
	"math/rand/v2"
	"testing"

	"github.com/oncelog/oncelog/internal/storage/idstore"
)

func TestHoldersAgreeWithAMap(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	// Few low bits, so that runs are long and wrap round the table's end.
	pick := func() idstore.Fingerprint { return idstore.Fingerprint{Hi: rng.Uint64N(40), Lo: ^rng.Uint64N(24)} }
	var table holders
	var claims []*held
	model := map[idstore.Fingerprint]*held{}
	for range 5000 {
		if at := rng.IntN(30); at < len(claims) {
			h := claims[at]
			claims[at], claims = claims[len(claims)-1], claims[:len(claims)-1]
			table.remove(h)
			for i := range h.prints().Len() {
				delete(model, h.prints().At(i, 0))
			}
		} else {
			h := &held{Key: 1}
			for range rng.IntN(20) {
				if f := pick(); model[f] == nil {
					model[f], h.Prints = h, f.Append(h.Prints)
				}
			}
			table.add(h)
			claims = append(claims, h)
		}
		for range 20 {
			f := pick()
			if got := table.of(idstore.Prints{Generation: 1, Width: 1, Data: f.Append(nil)}, 0); got != model[f] || table.count != len(model) {
				t.Fatalf("%v is held by %p of %d, want %p of %d", f, got, table.count, model[f], len(model))
			}
		}
	}
}
