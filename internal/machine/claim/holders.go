package claim

import (
	"math/bits"

	"github.com/oncelog/oncelog/internal/storage/idstore"
)

const (
	slotsMin = 64
	// idleSlotsMax is the largest table that is kept while it is empty.
	idleSlotsMax = 1 << 15
)

// holders finds the claim that holds a fingerprint. Every ID of a topic is added, looked up and removed
// once, and a fingerprint needs no more hashing, so this is an open table and not a map.
type holders struct {
	slots   []slot // a power of two, at most half full
	count   int
	touched uint64 // keeps the compiler from dropping touch
}

type slot struct {
	f     idstore.Fingerprint
	claim *held
}

func (t *holders) start(f idstore.Fingerprint) int { return int(f.Lo & uint64(len(t.slots)-1)) }

// seek returns where f is, or the empty slot where it belongs.
func (t *holders) seek(f idstore.Fingerprint) int {
	i := t.start(f)
	for t.slots[i].claim != nil && t.slots[i].f != f {
		i = (i + 1) & (len(t.slots) - 1)
	}
	return i
}

// touch brings the slots of a list's IDs into the cache. In a loop this short, the processor
// waits for many misses at once.
func (t *holders) touch(prints idstore.Prints) {
	if len(t.slots) == 0 {
		return
	}
	var touched uint64
	for i := range prints.Len() {
		touched += t.slots[t.start(prints.At(i, 0))].f.Hi
	}
	t.touched = touched
}

// of returns the claim that holds ID i under any key, or nil.
func (t *holders) of(prints idstore.Prints, i int) *held {
	if t.count == 0 {
		return nil
	}
	for age := range prints.Width {
		if h := t.slots[t.seek(prints.At(i, age))].claim; h != nil {
			return h
		}
	}
	return nil
}

func (t *holders) add(h *held) {
	prints := h.prints()
	if need := 2 * (t.count + prints.Len()); need > len(t.slots) {
		old := t.slots
		t.slots = make([]slot, max(slotsMin, 1<<bits.Len(uint(need))))
		for _, s := range old {
			if s.claim != nil {
				t.slots[t.seek(s.f)] = s
			}
		}
	}
	for i := range prints.Len() {
		f := prints.At(i, 0)
		at := t.seek(f)
		if t.slots[at].claim == nil {
			t.count++
		}
		t.slots[at] = slot{f, h}
	}
}

func (t *holders) remove(h *held) {
	prints, mask := h.prints(), len(t.slots)-1
	t.touch(prints)
	for i := range prints.Len() {
		if t.count == 0 {
			break
		}
		hole := t.seek(prints.At(i, 0))
		if t.slots[hole].claim != h {
			continue
		}
		// Each later slot of the run moves into the hole, unless that is before its start.
		for at := (hole + 1) & mask; t.slots[at].claim != nil; at = (at + 1) & mask {
			if (at-t.start(t.slots[at].f))&mask >= (at-hole)&mask {
				t.slots[hole], hole = t.slots[at], at
			}
		}
		t.slots[hole] = slot{}
		t.count--
	}
	if t.count == 0 && len(t.slots) > idleSlotsMax {
		t.slots = nil
	}
}
