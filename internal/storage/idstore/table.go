package idstore

import (
	"math/bits"
	"slices"
)

const (
	slotBytes = 24
	slotsMin  = 16
	// spillSlots is room past the last home slot, so that probing never wraps.
	spillSlots = 8
)

// slot is one ID with its commit time, or with a tombstone.
type slot struct {
	f  Fingerprint
	at stamp
}

// contents sums up a table or a run.
type contents struct {
	entries     int
	tombstones  int
	first, last stamp // bounds on the commit times; zero if there are only tombstones
}

func (c *contents) cover(first, last stamp) {
	c.first, c.last = Earlier(c.first, first), max(c.last, last)
}

// table is a hash table that is also sorted, so sealing it is one pass. A fingerprint's
// home slot is given by its top bits, and it lies at or after its home, in order.
type table struct {
	contents
	homes   int
	slots   []slot
	touched stamp // keeps the compiler from dropping touch
}

func newTable(homes int) *table {
	return &table{homes: homes, slots: make([]slot, homes+spillSlots)}
}

// scale maps a uniform x to [0, n), keeping order.
func scale(x uint64, n int) int {
	hi, _ := bits.Mul64(x, uint64(n))
	return int(hi)
}

func (t *table) bytes() int64 { return int64(t.homes) * slotBytes }

func (t *table) full() bool { return t.entries >= t.homes/4*3 }

// seek returns where f is or belongs, which may be one past the end.
func (t *table) seek(f Fingerprint) int {
	i := scale(f.Hi, t.homes)
	for i < len(t.slots) && t.slots[i].at != absent && t.slots[i].f.Less(f) {
		i++
	}
	return i
}

// touch brings the homes of IDs [from, to) into the cache, as filter.touch does.
func (t *table) touch(p Prints, from, to int) {
	var touched stamp
	for i := from; i < to; i++ {
		home := scale(p.At(i, 0).Hi, t.homes)
		touched += t.slots[home].at + t.slots[home+2].at
	}
	t.touched = touched
}

func (t *table) get(f Fingerprint) stamp {
	if i := t.seek(f); i < len(t.slots) && t.slots[i].f == f {
		return t.slots[i].at
	}
	return absent
}

func (t *table) put(f Fingerprint, at stamp) {
	i := t.seek(f)
	if i < len(t.slots) && t.slots[i].f == f && t.slots[i].at != absent {
		if t.slots[i].at == tombstone {
			t.tombstones--
		}
		t.slots[i].at = at
	} else {
		t.entries++
		carried := slot{f, at}
		for ; i < len(t.slots) && carried.at != absent; i++ {
			t.slots[i], carried = carried, t.slots[i]
		}
		if carried.at != absent {
			t.spill(carried)
		}
	}
	if at == tombstone {
		t.tombstones++
	} else {
		t.cover(at, at)
	}
}

// spill adds a slot at the end, without the slack that append would leave.
func (t *table) spill(s slot) {
	if len(t.slots) == cap(t.slots) {
		t.slots = slices.Concat(t.slots, make([]slot, spillSlots))[:len(t.slots)]
	}
	t.slots = append(t.slots, s)
}

// grown returns a copy of t with more home slots.
func (t *table) grown(homes int) *table {
	g := newTable(homes)
	g.contents = t.contents
	next := 0
	for _, s := range t.slots {
		if s.at == absent {
			continue
		}
		next = max(next, scale(s.f.Hi, homes))
		if next < len(g.slots) {
			g.slots[next] = s
		} else {
			g.spill(s)
		}
		next++
	}
	return g
}
