package idset

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// grant is the locks that one call took or renewed. They share an owner and a deadline,
// so timeouts cost a step for each call, not for each ID.
type grant struct {
	Index      uint64             `cbor:"1,keyasint"` // of its entry
	Owner      Owner              `cbor:"2,keyasint"`
	Deadline   shard.Time         `cbor:"3,keyasint"`
	Generation idstore.Generation `cbor:"4,keyasint"`
	// IDs holds encoded fingerprints, some perhaps since released. It is replaced, never changed.
	IDs []byte `cbor:"5,keyasint"`
	// Retaken are those of IDs whose earlier lock had timed out, in order. It is never changed.
	Retaken []idstore.Fingerprint `cbor:"6,keyasint,omitempty"`

	held  int // how many of IDs are still this grant's
	queue *queue
	place int // in queue
}

func (g *grant) retook(f idstore.Fingerprint) bool {
	_, found := slices.BinarySearchFunc(g.Retaken, f, idstore.Fingerprint.Compare)
	return found
}

func compareGrants(a, b *grant) int {
	return cmp.Or(cmp.Compare(a.Deadline, b.Deadline), cmp.Compare(a.Index, b.Index))
}

// queue is a heap of grants, the earliest deadline first.
type queue struct {
	grants []*grant
	locks  int
}

func (q *queue) Len() int           { return len(q.grants) }
func (q *queue) Less(i, j int) bool { return compareGrants(q.grants[i], q.grants[j]) < 0 }

func (q *queue) Swap(i, j int) {
	q.grants[i], q.grants[j] = q.grants[j], q.grants[i]
	q.grants[i].place, q.grants[j].place = i, j
}

func (q *queue) Push(x any) {
	g := x.(*grant)
	g.queue, g.place = q, len(q.grants)
	q.grants, q.locks = append(q.grants, g), q.locks+g.held
}

func (q *queue) Pop() any {
	last := len(q.grants) - 1
	g := q.grants[last]
	q.grants, q.locks = slices.Delete(q.grants, last, last+1), q.locks-g.held
	g.queue = nil
	return g
}

// due reports whether the first deadline is at or before t.
func (q *queue) due(t shard.Time) bool { return len(q.grants) > 0 && q.grants[0].Deadline <= t }

// lockTable holds the live locks, and those that have timed out but are still remembered.
type lockTable struct {
	byID         index
	live, lapsed queue
	thinned      []*grant // lost a lock since the last tidy
}

// find returns the grant that holds ID i of p, if any, and the fingerprint it is held by.
func (t *lockTable) find(p idstore.Prints, i int) (*grant, idstore.Fingerprint) {
	for age := range p.Width {
		f := p.At(i, age)
		if g := t.byID.get(f); g != nil {
			return g, f
		}
	}
	return nil, idstore.Fingerprint{}
}

// open adds an empty grant for take to fill.
func (t *lockTable) open(g *grant) {
	heap.Push(&t.live, g)
	t.thinned = append(t.thinned, g)
}

func (t *lockTable) take(g *grant, f idstore.Fingerprint) {
	t.byID.add(f, g)
	g.IDs = f.Append(g.IDs)
	g.held++
	g.queue.locks++
}

func (t *lockTable) release(g *grant, f idstore.Fingerprint) {
	t.byID.remove(f)
	g.held--
	g.queue.locks--
	if n := len(t.thinned); n == 0 || t.thinned[n-1] != g {
		t.thinned = append(t.thinned, g)
	}
}

// tidy ends a call: it frees the grants that are empty, and shrinks those that are mostly so.
func (t *lockTable) tidy() {
	for _, g := range t.thinned {
		if g.held == 0 && g.queue != nil {
			heap.Remove(g.queue, g.place)
		} else if g.held > 0 && g.held*idstore.FingerprintBytes < cap(g.IDs)/2 {
			g.IDs = t.heldBy(g)
			g.Retaken = t.retakenBy(g)
		}
	}
	clear(t.thinned)
	t.thinned = t.thinned[:0]
	t.byID.shrink()
}

// heldBy returns the part of g.IDs that g still holds, as a new slice.
func (t *lockTable) heldBy(g *grant) []byte {
	held := make([]byte, 0, g.held*idstore.FingerprintBytes)
	for id := range slices.Chunk(g.IDs, idstore.FingerprintBytes) {
		if t.byID.get(idstore.ReadFingerprint(id)) == g {
			held = append(held, id...)
		}
	}
	return held
}

// retakenBy returns the part of g.Retaken that g still holds, as a new slice.
func (t *lockTable) retakenBy(g *grant) (held []idstore.Fingerprint) {
	for _, f := range g.Retaken {
		if t.byID.get(f) == g {
			held = append(held, f)
		}
	}
	return held
}

// expire times out the locks that are due, and forgets those that timed out long ago.
func (t *lockTable) expire(now shard.Time) {
	for t.live.due(now) {
		heap.Push(&t.lapsed, heap.Pop(&t.live))
	}
	for t.lapsed.due(now.Add(-RetakenWithin)) {
		t.forgetOldestLapsed()
	}
}

func (t *lockTable) bytes() int64 {
	return int64(len(t.byID.slots))*indexSlotBytes + int64(t.byID.locks)*idstore.FingerprintBytes
}

func (t *lockTable) forgetOldestLapsed() {
	g := heap.Pop(&t.lapsed).(*grant)
	for id := range slices.Chunk(t.heldBy(g), idstore.FingerprintBytes) {
		t.byID.remove(idstore.ReadFingerprint(id))
	}
}

func (t *lockTable) grants() []*grant { return slices.Concat(t.live.grants, t.lapsed.grants) }

// snapshot returns copies of the grants that later calls do not change, in no set order.
func (t *lockTable) snapshot() []*grant {
	grants := t.grants()
	for i, g := range grants {
		copied := *g
		if g.held*idstore.FingerprintBytes < len(g.IDs) {
			copied.IDs, copied.Retaken = t.heldBy(g), t.retakenBy(g)
		}
		grants[i] = &copied
	}
	return grants
}
