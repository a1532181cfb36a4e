package compare

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

// page is some of a partition's committed records. No record before next is left out unless it is below start.
type page struct {
	records          []record.Record
	next, start, end int64
}

// side walks one side's copy of a partition.
type side struct {
	read func(ctx context.Context, from int64) (page, error)
	page
	// lacking describes a record that only the other side has.
	lacking string
}

// peek returns the next record before to, or nil if there is none.
func (s *side) peek(ctx context.Context, to int64) (*record.Record, error) {
	for len(s.records) == 0 && s.next < to {
		p, err := s.read(ctx, s.next)
		if err != nil {
			return nil, err
		}
		if p.next <= s.next { // The log ends here.
			p.next = to
		}
		s.page = p
	}
	if len(s.records) == 0 || s.records[0].Offset >= to {
		return nil, nil
	}
	return &s.records[0], nil
}

// doubtsMax bounds the records of a partition that wait to be explained by compaction. Each takes about 100 bytes.
const doubtsMax = 200_000

// doubt is a record that one side lacks. Compaction explains that if a later record has its key.
type doubt struct {
	offset int64
	absent *side
}

// keyHash stands for a key of any length.
type keyHash [16]byte

func hashOf(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:])
}

// partitionCheck compares one partition. Either side may be written to, trimmed and compacted meanwhile.
type partitionCheck struct {
	theirs, ours side
	compacted    bool
	// tombstonesUntil is the time up to which a tombstone may have been removed.
	tombstonesUntil time.Time
	doubts          map[keyHash]doubt
	doubtsMax       int

	// passed is told of each offset at which either side has a record, and whether both have.
	passed func(offset int64, both bool)
	differ func(offset int64, problem string)
}

// run compares the offsets in [from, to).
func (c *partitionCheck) run(ctx context.Context, from, to int64) error {
	c.theirs.next, c.theirs.lacking = from, "the copy has a record that the source does not"
	c.ours.next, c.ours.lacking = from, "the source has a record that the copy does not"
	c.doubts = map[keyHash]doubt{}
	for {
		theirs, err := c.theirs.peek(ctx, to)
		if err != nil {
			return err
		}
		ours, err := c.ours.peek(ctx, to)
		switch {
		case err != nil:
			return err
		case theirs == nil && ours == nil:
			return c.settle(ctx, to)
		case ours == nil || theirs != nil && theirs.Offset < ours.Offset:
			c.theirs.records = c.theirs.records[1:]
			err = c.alone(ctx, theirs, &c.ours)
		case theirs == nil || ours.Offset < theirs.Offset:
			c.ours.records = c.ours.records[1:]
			err = c.alone(ctx, ours, &c.theirs)
		default:
			c.theirs.records, c.ours.records = c.theirs.records[1:], c.ours.records[1:]
			c.supersede(theirs)
			c.passed(ours.Offset, true)
			if problem := difference(theirs, ours); problem != "" {
				c.differ(ours.Offset, problem)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (c *partitionCheck) supersede(r *record.Record) {
	if len(c.doubts) > 0 && r.Key != nil {
		delete(c.doubts, hashOf(r.Key))
	}
}

// alone judges a record that one side lacks.
func (c *partitionCheck) alone(ctx context.Context, r *record.Record, absent *side) error {
	c.supersede(r)
	c.passed(r.Offset, false)
	switch {
	case r.Offset < absent.start:
	case !c.compacted:
		c.differ(r.Offset, absent.lacking)
	case r.Key == nil: // Kafka's cleaner drops those that were written before the topic was compacted.
	case r.Value == nil && !r.Time.After(c.tombstonesUntil):
	default:
		if c.doubts[hashOf(r.Key)] = (doubt{r.Offset, absent}); len(c.doubts) >= c.doubtsMax {
			return c.settle(ctx, r.Offset+1)
		}
	}
	return nil
}

// settle looks for the doubted keys from an offset to each side's present end, and reports those that it does not find.
func (c *partitionCheck) settle(ctx context.Context, from int64) error {
	for _, s := range []*side{&c.ours, &c.theirs} {
		for next := from; len(c.doubts) > 0; {
			p, err := s.read(ctx, next)
			if err != nil {
				return err
			}
			for i := range p.records {
				c.supersede(&p.records[i])
			}
			if s.start = max(s.start, p.start); p.next <= next || p.next >= p.end {
				break
			}
			next = p.next
		}
	}
	for _, d := range c.doubts {
		if d.offset >= d.absent.start {
			c.differ(d.offset, d.absent.lacking)
		}
	}
	clear(c.doubts)
	return nil
}

func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// difference names the first field that differs, or returns "". It shows no content, which the caller may have no right to read.
func difference(theirs, ours *record.Record) string {
	switch {
	case !sameBytes(theirs.Key, ours.Key):
		return "the keys differ" + sizes(theirs.Key, ours.Key)
	case !sameBytes(theirs.Value, ours.Value):
		return "the values differ" + sizes(theirs.Value, ours.Value)
	case !theirs.Time.Equal(ours.Time):
		return fmt.Sprintf("the times differ: %s at the source, %s here", theirs.Time.UTC().Format(time.RFC3339Nano), ours.Time.UTC().Format(time.RFC3339Nano))
	case theirs.ID != ours.ID || !slices.EqualFunc(theirs.Headers, ours.Headers, func(a, b record.Header) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) }):
		return "the headers differ"
	}
	return ""
}

func sizes(theirs, ours []byte) string {
	size := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("%d bytes", len(b))
	}
	return fmt.Sprintf(": %s at the source, %s here", size(theirs), size(ours))
}
