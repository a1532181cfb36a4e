package queue

// turn is a record's place in a line: by time, and then by offset.
type turn struct{ at, offset int64 }

func (t turn) before(other turn) bool {
	return t.at < other.at || t.at == other.at && t.offset < other.offset
}

// turns is a heap. Every job passes through one, so it avoids the allocations and indirect calls of package heap.
type turns []turn

func (h *turns) push(t turn) {
	*h = append(*h, t)
	h.raise(len(*h)-1, t)
}

// raise puts t at index i, or as far above it as it belongs.
func (h *turns) raise(i int, t turn) {
	all := *h
	for ; i > 0 && t.before(all[(i-1)/2]); i = (i - 1) / 2 {
		all[i] = all[(i-1)/2]
	}
	all[i] = t
}

func (h *turns) pop() (offset int64) {
	const idleTurnsMax = 4096
	all, n := *h, len(*h)-1
	offset, *h = all[0].offset, all[:n]
	if n == 0 {
		if cap(all) > idleTurnsMax {
			*h = nil
		}
		return offset
	}
	// The hole sinks to the bottom, near which the last turn belongs.
	hole := 0
	for child := 1; child < n; hole, child = child, 2*child+1 {
		if child+1 < n && all[child+1].before(all[child]) {
			child++
		}
		all[hole] = all[child]
	}
	h.raise(hole, all[n])
	return offset
}

// countDue counts, up to limit, the turns at or before now in the subtree of index i.
func (h *turns) countDue(i int, now int64, limit int) int {
	if limit <= 0 || i >= len(*h) || (*h)[i].at > now {
		return 0
	}
	n := 1 + h.countDue(2*i+1, now, limit-1)
	return n + h.countDue(2*i+2, now, limit-n)
}
