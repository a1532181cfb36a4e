package idset

import "github.com/oncelog/oncelog/internal/storage/idstore"

const (
	indexSlotsMin = 16
	// indexSlotsKept is the size below which an index is not shrunk, so that
	// a steady run of batches does not rebuild it for each.
	indexSlotsKept = 1 << 14
	indexSlotBytes = 24
)

type indexSlot struct {
	f idstore.Fingerprint
	g *grant // nil in an empty slot
}

// index finds a lock's grant. Go's map would hash what is a hash already, never shrink, and
// slow down with the tombstones of a set whose keys all come and go; this one probes linearly.
type index struct {
	slots []indexSlot // a power of two of them, at most half in use
	locks int
}

// seek returns the slot that holds f, or the empty one where it belongs.
func (x *index) seek(f idstore.Fingerprint) int {
	mask := len(x.slots) - 1
	i := int(f.Lo) & mask
	for x.slots[i].g != nil && x.slots[i].f != f {
		i = (i + 1) & mask
	}
	return i
}

func (x *index) get(f idstore.Fingerprint) *grant {
	if x.locks == 0 {
		return nil
	}
	return x.slots[x.seek(f)].g
}

// add takes a fingerprint that x does not hold.
func (x *index) add(f idstore.Fingerprint, g *grant) {
	if 2*x.locks >= len(x.slots) {
		x.resize(max(2*len(x.slots), indexSlotsMin))
	}
	x.slots[x.seek(f)] = indexSlot{f, g}
	x.locks++
}

// remove takes a fingerprint that x holds. It moves later ones back over the hole, where that is on their way.
func (x *index) remove(f idstore.Fingerprint) {
	mask, hole := len(x.slots)-1, x.seek(f)
	for i := (hole + 1) & mask; x.slots[i].g != nil; i = (i + 1) & mask {
		if home := int(x.slots[i].f.Lo); (i-home)&mask >= (i-hole)&mask {
			x.slots[hole], hole = x.slots[i], i
		}
	}
	x.slots[hole] = indexSlot{}
	x.locks--
}

// shrink gives back the room that a burst took.
func (x *index) shrink() {
	size := len(x.slots)
	for size > indexSlotsKept && 16*x.locks < size {
		size /= 2
	}
	if size < len(x.slots) {
		x.resize(size)
	}
}

func (x *index) resize(size int) {
	old := x.slots
	x.slots = make([]indexSlot, size)
	for _, s := range old {
		if s.g != nil {
			x.slots[x.seek(s.f)] = s
		}
	}
}
