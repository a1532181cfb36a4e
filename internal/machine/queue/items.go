package queue

import (
	"iter"
	"slices"
	"sort"
)

// stage is where a record is on its way. The numbers are stored.
type stage uint8

const (
	gone    stage = iota // It needs nothing more, and its item is a hole.
	ready                // It has had no attempt.
	behind               // It waits for its key's turn.
	waiting              // It is given out again from the time at.
	leased               // Its lease ends at the time at.
	staged               // It is leased, and an open transaction has accepted it.
	dead                 // It died at the time at, in Unix nanoseconds.
	copying              // It is dead, and an open transaction copies it.
	copied               // It is dead, and has a copy.
	stageCount
)

// stages is a set of them.
type stages uint16

const (
	inFlight  stages = 1<<leased | 1<<staged
	unsettled stages = 1<<ready | 1<<behind | 1<<waiting | inFlight
	uncopied  stages = 1<<dead | 1<<copying
	anyDead   stages = uncopied | 1<<copied
	anyStage  stages = unsettled | anyDead
)

func (s stages) has(st stage) bool { return s&(1<<st) != 0 }

// item is a record below the frontier that has not been accepted.
type item struct {
	offset   int64
	at       int64
	lease    uint64 // the Number of its last
	key      uint64 // a hash, unknownKey or noKey
	attempts int32
	stage    stage
	cause    Cause
	// filed says that the state file has a version of the item, and dirty that it lacks this one.
	filed, dirty bool
}

type counts [stageCount]int32

func (c *counts) of(set stages) (n int) {
	for st := ready; st < stageCount; st++ {
		if set.has(st) {
			n += int(c[st])
		}
	}
	return n
}

// chunkItems bounds a chunk, and so what one change can cost.
const chunkItems = 1024

type chunk struct {
	from    int64 // no item of it is below, and none of an earlier chunk is at or above
	items   []item
	counts  counts
	dirty   bool // an item may be
	touched bool // it is in items.touched
}

// slot is an item in its chunk. It is valid until the next add or tidy.
type slot struct {
	*item
	chunk *chunk
}

// items is a queue's items in order of offset. They are only ever added at the end.
type items struct {
	chunks  []*chunk
	counts  counts
	touched []*chunk // those with new holes
	// dropped are the offsets of filed items that have gone.
	dropped []int64
}

// add appends an item, and expects so many more to follow.
func (t *items) add(it item, more int) slot {
	if n := len(t.chunks); n == 0 || len(t.chunks[n-1].items) >= chunkItems {
		t.chunks = append(t.chunks, &chunk{from: it.offset})
	}
	c := t.chunks[len(t.chunks)-1]
	c.items = append(slices.Grow(c.items, min(1+more, chunkItems-len(c.items))), it)
	c.dirty = c.dirty || it.dirty
	c.counts[it.stage]++
	t.counts[it.stage]++
	return slot{&c.items[len(c.items)-1], c}
}

// chunkOf returns the index of the only chunk that can have an offset.
func (t *items) chunkOf(offset int64) int {
	n := len(t.chunks)
	if n > 0 && t.chunks[n-1].from <= offset {
		return n - 1
	}
	return max(0, sort.Search(n, func(i int) bool { return t.chunks[i].from > offset })-1)
}

// search returns the index of the first item at or past an offset.
func (c *chunk) search(offset int64) int {
	n := len(c.items)
	if n == 0 {
		return 0
	}
	// The newest items usually have consecutive offsets.
	if back := c.items[n-1].offset - offset; back >= 0 && back < int64(n) && c.items[n-1-int(back)].offset == offset {
		return n - 1 - int(back)
	}
	return sort.Search(n, func(i int) bool { return c.items[i].offset >= offset })
}

// find returns the item at an offset. Its item is nil if there is none.
func (t *items) find(offset int64) slot {
	if len(t.chunks) == 0 {
		return slot{}
	}
	c := t.chunks[t.chunkOf(offset)]
	if i := c.search(offset); i < len(c.items) && c.items[i].offset == offset && c.items[i].stage != gone {
		return slot{&c.items[i], c}
	}
	return slot{}
}

// each yields the items in [from, to) that are at one of some stages. The loop may change them.
func (t *items) each(from, to int64, set stages) iter.Seq[slot] {
	return func(yield func(slot) bool) {
		for _, c := range t.chunks[t.chunkOf(from):] {
			if c.from >= to {
				return
			}
			if c.counts.of(set) == 0 {
				continue
			}
			for i := c.search(from); i < len(c.items) && c.items[i].offset < to; i++ {
				if set.has(c.items[i].stage) && !yield(slot{&c.items[i], c}) {
					return
				}
			}
		}
	}
}

func (s slot) changed() { s.dirty, s.chunk.dirty = true, true }

func (t *items) move(s slot, to stage) {
	s.chunk.counts[s.stage]--
	t.counts[s.stage]--
	if s.stage = to; to != gone {
		s.chunk.counts[to]++
		t.counts[to]++
		s.changed()
		return
	}
	if s.filed {
		t.dropped = append(t.dropped, s.offset)
	}
	if !s.chunk.touched {
		s.chunk.touched, t.touched = true, append(t.touched, s.chunk)
	}
}

// tidy closes holes and joins small chunks, so that memory follows the number of items.
func (t *items) tidy() {
	for _, c := range t.touched {
		c.touched = false
		i := t.chunkOf(c.from)
		if i == len(t.chunks) || t.chunks[i] != c { // It has been joined to another.
			continue
		}
		live := c.counts.of(anyStage)
		if live == 0 {
			t.chunks = slices.Delete(t.chunks, i, i+1)
			t.join(i - 1)
			continue
		}
		if live <= len(c.items)/4 {
			c.pack()
		}
		t.join(i)
		t.join(i - 1)
	}
	clear(t.touched)
	t.touched = t.touched[:0]
}

func (c *chunk) pack() {
	c.items = slices.DeleteFunc(c.items, func(it item) bool { return it.stage == gone })
}

// join adds the chunk after i to it, if both are small.
func (t *items) join(i int) {
	if i < 0 || i+1 >= len(t.chunks) {
		return
	}
	a, b := t.chunks[i], t.chunks[i+1]
	if a.counts.of(anyStage)+b.counts.of(anyStage) > chunkItems/2 {
		return
	}
	a.pack()
	b.pack()
	a.items, a.dirty = append(a.items, b.items...), a.dirty || b.dirty
	for st, n := range b.counts {
		a.counts[st] += n
	}
	t.chunks = slices.Delete(t.chunks, i+1, i+2)
}
