package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/model/record"
)

// crowded interrupts a read whose records must be dropped. It is the bytes to wait for before reading them again.
type crowded int

func (c crowded) Error() string {
	return fmt.Sprintf("there is no room for %d bytes of records", int(c))
}

// copiesHeld is how many times a record's bytes are in memory: as read, and as encoded for the client.
const copiesHeld = 2

// footprint returns what records count for against a reservation.
func footprint(records []record.Record) int {
	if len(records) == 0 {
		return 0
	}
	size := 0
	for i := range records {
		r := &records[i]
		size += len(r.Key) + len(r.Value) + len(r.ID)
		for _, h := range r.Headers {
			size += int(unsafe.Sizeof(h)) + len(h.Key) + len(h.Value)
		}
	}
	return copiesHeld*size + cap(records)*int(unsafe.Sizeof(records[0]))
}

// withRoom calls read until it is not crowded, and waits for memory in between.
func withRoom(ctx context.Context, reservation *budget.Reservation, read func() error) error {
	for {
		err := read()
		need, again := errors.AsType[crowded](err)
		if !again {
			return err
		}
		if err := reservation.Await(ctx, int(need)); err != nil {
			return err
		}
	}
}

// fit is Reservation.Fit for a read that withRoom called.
func fit(reservation *budget.Reservation, size int) error {
	if !reservation.Fit(size) {
		return crowded(size)
	}
	return nil
}

// mergeMemory counts the buffers of the spans in one merge, which are filled concurrently.
type mergeMemory struct {
	mu          sync.Mutex
	reservation budget.Reservation
	bytes       int
	peak        int
}

// change adds delta to the count. The reservation only grows, so that a merge seldom has to start again.
func (m *mergeMemory) change(delta int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes += delta
	if m.peak = max(m.peak, m.bytes); !m.reservation.Fit(m.bytes) {
		return crowded(max(m.peak, 2*m.bytes)) // Other spans may have yet to be counted.
	}
	return nil
}

// giveWay interrupts a merge that has had its turn, if others wait.
func (m *mergeMemory) giveWay() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reservation.Overstays() {
		return crowded(m.peak)
	}
	return nil
}

// rewind drops a span's buffers, and goes back to the first record that was in them.
func (s *span) rewind() {
	if len(s.buffered) > 0 {
		s.next = s.buffered[0].Offset
	}
	s.buffered, s.spare, s.bytes = nil, nil, 0
}
