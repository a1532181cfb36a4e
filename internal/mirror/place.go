package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	placeTimeout = 20 * time.Second
	// A source must end before the copy for this long to count as truncated. A broker
	// with an older epoch may only have missed an election, so it gets longer.
	shortFor, shortForOldEpoch = time.Second, 30 * time.Second
)

// A position is where a part reads the source.
type position struct {
	// CopyState and next are what the partition will have once every stretch is stored.
	partition.CopyState
	next int64
	// current is CurrentMs, also where no stretch has been stored since.
	current int64
	// aim is a stable end that the source had at aimMs, unless that is zero, and that the copy has yet to reach.
	aim, aimMs int64
	noted      time.Time // when the last stretch was proposed

	topicID     meta.UUID
	leaderEpoch int32
	// anchor is the copy's last record, until the source has been checked for it.
	anchor *anchor
	// dials is the session's count for the broker at that check, or -1 before it.
	dials int

	// doubted says that the source refused the offset refusedAt, or seemed to end before next.
	doubted    bool
	refusedAt  int64
	shortSince time.Time
}

// place hands each part to the fetcher of its leader at the source, or else pauses it.
func (s *session) place(life context.Context, due []*part) {
	ctx, cancel := context.WithTimeout(life, placeTimeout)
	defer cancel()
	if due = s.stopTopics(ctx, due); len(due) == 0 {
		return
	}
	errs := make([]error, len(due))
	_ = fanout.Each(ctx, due, func(ctx context.Context, i int, p *part) error {
		errs[i] = p.load(ctx)
		return nil
	})
	unsure := map[string]bool{}
	for _, p := range due {
		unsure[p.Topic] = unsure[p.Topic] || !p.at.Begun || p.at.doubted
	}
	topics, listErr := s.origin.list(ctx)
	_ = s.origin.Offsets(ctx, topics.only(func(t *source.Topic) bool { return unsure[t.Name] })) // Each partition has its own error.
	for i, p := range due {
		var leader int32
		err := cmp.Or(errs[i], listErr)
		if err == nil {
			leader, err = s.locate(ctx, p, topics.named(p.Topic))
		}
		if err != nil {
			s.giveBack(p, err)
		} else {
			s.assign(life, p, leader)
		}
	}
}

// stopTopics stops the topics in which a part cannot go on, and returns the parts of the others.
// A part that is not placed is the session's alone, so its fields need no lock here.
func (s *session) stopTopics(ctx context.Context, due []*part) (rest []*part) {
	stopped := map[string]bool{}
	for _, p := range due {
		if p.stop != "" && !stopped[p.Topic] {
			stopped[p.Topic] = true
			if err := s.stop(ctx, p.topic, p.stop); err != nil {
				s.giveBack(p, nil)
			}
		}
	}
	for _, p := range due {
		if !stopped[p.Topic] {
			rest = append(rest, p)
		}
	}
	return rest
}

// load reads how far the partition has got.
func (p *part) load(ctx context.Context) (err error) {
	if err := p.replica.Barrier(ctx); err != nil {
		return err
	}
	stored, at := p.machine.CopyProgress(), &p.at
	if stored.Ends.Next != at.next {
		at.current = 0
	}
	at.CopyState, at.next, at.current, at.dials = stored.CopyState, stored.Ends.Next, max(at.current, stored.CurrentMs), -1
	at.anchor, err = lastRecord(ctx, p.machine, stored.Ends)
	return err
}

// locate returns the broker to fetch a part from, if the source still continues the copy.
func (s *session) locate(ctx context.Context, p *part, t *source.Topic) (leader int32, err error) {
	switch {
	case t == nil:
		return 0, errors.New(missing)
	case madeAnew(p.topic, t):
		return 0, stopCause(meta.MadeAnew)
	case t.Err != nil:
		return 0, t.Err
	case int(p.Index) >= len(t.Partitions):
		return 0, fmt.Errorf("the source does not list partition %d", p.Index)
	}
	there, at := &t.Partitions[p.Index], &p.at
	at.topicID, at.leaderEpoch = t.ID, there.Epoch
	switch {
	case there.Leader < 0:
		return 0, fmt.Errorf("partition %d has no leader at the source", p.Index)
	case at.Begun && !at.doubted:
	case there.Err != nil:
		return 0, there.Err
	case !at.Begun:
		at.next, at.Epoch, at.current, at.doubted = there.Start, -1, time.Now().UnixMilli(), false
	default:
		err = s.settleDoubt(ctx, p, there)
	}
	return there.Leader, err
}

// settleDoubt compares the copy with the source's offsets, after the source has refused to go on with it.
func (s *session) settleDoubt(ctx context.Context, p *part, there *source.Partition) error {
	at := &p.at
	if there.End < at.next {
		patience := shortFor
		if there.Epoch >= 0 && there.Epoch < at.Epoch {
			patience = shortForOldEpoch
		}
		if at.shortSince.IsZero() {
			at.shortSince = time.Now()
		}
		if time.Since(at.shortSince) < patience {
			return fmt.Errorf("partition %d ends at offset %d at the source, and the copy has got to %d", p.Index, there.End, at.next)
		}
		return truncated(p.Index, there.End, at.next)
	}
	if at.anchor != nil && at.anchor.offset < there.Start {
		at.anchor = nil
	}
	at.shortSince, at.Epoch = time.Time{}, -1 // Kafka also refuses an epoch that it does not know.
	if there.Start > at.next && at.refusedAt == at.next {
		if !purges(p.topic) {
			return stopf("the source has deleted records that were not yet copied: its partition %d starts at offset %d, and the copy has got to %d",
				p.Index, there.Start, at.next)
		}
		if err := s.skip(ctx, p, there.Start); err != nil {
			return err
		}
	}
	at.doubted = false
	return nil
}

func truncated(index int32, end, next int64) error {
	return stopf("the source has been truncated: its partition %d ends at offset %d, and the copy has got to %d", index, end, next)
}

// purges reports whether a topic is one in which Kafka Streams deletes each record once it has processed it.
func purges(t *meta.Topic) bool {
	return strings.HasSuffix(t.Name, "-repartition") && t.Settings.RetentionMs < 0
}

// skip moves a copy on to an offset, past records that nobody will ask for.
func (s *session) skip(ctx context.Context, p *part, to int64) error {
	result := make(chan error, 1)
	stretch := &partition.Copy{From: p.at.next, To: to, Epoch: -1, CurrentMs: p.at.current}
	p.machine.Copy(ctx, stretch, shard.CompletionFunc(func(_ any, err error) { result <- err }))
	s.node.Dispatch()
	select {
	case err := <-result:
		if err == nil {
			p.at.next = to
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) assign(ctx context.Context, p *part, leader int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.fetchers[leader]
	if f == nil {
		f = &fetcher{session: s, id: leader, ready: make(chan struct{}, 1), ask: fetchBytesIdle}
		s.fetchers[leader] = f
		s.workers.Go(func() { f.run(ctx) })
	}
	p.placed, p.failed, f.added = true, false, append(f.added, p)
	signal(f.ready)
}
