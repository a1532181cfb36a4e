package queue

import "github.com/oncelog/oncelog/internal/base/codec"

// lapsed is what became of a record whose lease ended by itself.
const lapsed = Return + 1

// OutcomesMax is how many ranges of failed records a queue remembers, to answer a settling that is sent again.
const OutcomesMax = 1 << 15

type outcome struct {
	from, to int64
	how      Action
}

// history tells how records left their leases. It notes only those that were not accepted, so a
// queue whose jobs succeed keeps nothing, and can confirm an acceptance at any later time.
type history struct {
	// horizon is the newest lease whose notes have been dropped. Up to it, acceptances are noted too.
	horizon  uint64
	outcomes map[uint64][]outcome
	order    []uint64 // the leases in outcomes, by their first notes
	size     int
}

func (h *history) note(lease uint64, offset int64, how Action) {
	if how == Accept && lease > h.horizon {
		return
	}
	list := h.outcomes[lease]
	if n := len(list); n > 0 && list[n-1].to == offset && list[n-1].how == how {
		list[n-1].to++
		return
	}
	h.add(lease, outcome{offset, offset + 1, how})
	for h.size > OutcomesMax {
		oldest := h.order[0]
		h.horizon, h.order, h.size = max(h.horizon, oldest), h.order[1:], h.size-len(h.outcomes[oldest])
		delete(h.outcomes, oldest)
	}
}

func (h *history) add(lease uint64, o outcome) {
	if h.outcomes == nil {
		h.outcomes = map[uint64][]outcome{}
	}
	list := h.outcomes[lease]
	if len(list) == 0 {
		h.order = append(h.order, lease)
	}
	h.outcomes[lease], h.size = append(list, o), h.size+1
}

func (h *history) noted(lease uint64, offset int64) (how Action, ok bool) {
	for _, o := range h.outcomes[lease] {
		if o.from <= offset && offset < o.to {
			return o.how, true
		}
	}
	return 0, false
}

func (h *history) encode() []byte {
	if h.size == 0 && h.horizon == 0 {
		return nil
	}
	data := codec.AppendInts(nil, int64(h.horizon), int64(h.size))
	var lastLease, lastOffset int64
	for _, lease := range h.order {
		for _, o := range h.outcomes[lease] {
			data = codec.AppendInts(data, int64(lease)-lastLease, o.from-lastOffset, o.to-o.from, int64(o.how))
			lastLease, lastOffset = int64(lease), o.from
		}
	}
	return data
}

func (h *history) decode(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	d := codec.Decoder{Data: data}
	h.horizon = uint64(d.Int())
	var lease, offset int64
	for range d.Count(4) {
		lease, offset = lease+d.Int(), offset+d.Int()
		h.add(uint64(lease), outcome{offset, offset + d.Int(), Action(d.Int())})
	}
	return d.End()
}
