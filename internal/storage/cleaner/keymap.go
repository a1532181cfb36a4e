package cleaner

import (
	"hash/maphash"
	"math"
	"math/bits"
)

// slot holds 96 bits of a key's hash, and 32 more choose its place. The seeds are random,
// so nobody can arrange a collision, and one by chance is far rarer than a failing disk.
type slot struct {
	high  uint64
	low   uint32
	delta uint32 // one more than the offset's distance from the map's base; zero if empty
}

const slotBytes = 16

// keyMap gives the last offset of each key that was put in it.
type keyMap struct {
	seeds         [2]maphash.Seed
	slots         []slot
	base          int64
	used, usedMax int
}

// reset empties the map and sizes it for so many keys, within budget bytes.
func (m *keyMap) reset(keys, budget int64) {
	n := int(max(min(keys+keys/2+1, budget/slotBytes), 2))
	if n > cap(m.slots) {
		m.slots = make([]slot, n)
	} else {
		m.slots = m.slots[:n]
		clear(m.slots)
	}
	m.seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}
	m.used, m.usedMax = 0, int(keysMax(int64(n)))
}

// keysMax is how many keys so many slots take. Probes grow long in a fuller table.
func keysMax(slots int64) int64 { return slots * 4 / 5 }

// find returns key's slot, which is empty if it has none, and the hash that belongs there.
func (m *keyMap) find(key []byte) (s *slot, high uint64, low uint32) {
	high, second := maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)
	low = uint32(second)
	for i, _ := bits.Mul64(second, uint64(len(m.slots))); ; i++ {
		if i == uint64(len(m.slots)) {
			i = 0
		}
		if s = &m.slots[i]; s.delta == 0 || s.high == high && s.low == low {
			return s, high, low
		}
	}
}

// put records key at offset, or reports that the map is full.
func (m *keyMap) put(key []byte, offset int64) bool {
	s, high, low := m.find(key)
	if m.used == 0 {
		m.base = offset // The first key, which may follow a gap of any size.
	}
	if offset-m.base >= math.MaxUint32 || s.delta == 0 && m.used == m.usedMax {
		return false
	}
	if s.delta == 0 {
		m.used++
	}
	*s = slot{high, low, uint32(offset-m.base) + 1}
	return true
}

// superseded reports whether key was put with a later offset.
func (m *keyMap) superseded(key []byte, offset int64) bool {
	s, _, _ := m.find(key)
	return s.delta != 0 && m.base+int64(s.delta)-1 > offset
}
