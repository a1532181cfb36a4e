package queue

import "container/heap"

// turn is a record's place in a line: by time, and then by offset.
type turn struct{ at, offset int64 }

// turns is a heap. push and pop avoid the allocation that those of package heap make.
type turns []turn

func (h *turns) Len() int      { return len(*h) }
func (h *turns) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *turns) Push(any)      { panic("queue: use push") }
func (h *turns) Pop() any      { panic("queue: use pop") }

func (h *turns) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.at < b.at || a.at == b.at && a.offset < b.offset
}

func (h *turns) push(t turn) {
	*h = append(*h, t)
	heap.Fix(h, len(*h)-1)
}

func (h *turns) pop() (offset int64) {
	const idleTurnsMax = 4096
	last := len(*h) - 1
	offset, (*h)[0] = (*h)[0].offset, (*h)[last]
	if *h = (*h)[:last]; last > 0 {
		heap.Fix(h, 0)
	} else if cap(*h) > idleTurnsMax {
		*h = nil
	}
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
