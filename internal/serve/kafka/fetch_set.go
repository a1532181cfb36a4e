package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// fetchRecheck is how often a session in a cluster reads all its partitions. A follower is
// not told when it loses its leader, nor a leader with a stalled disk that it has been replaced.
const fetchRecheck = 5 * time.Second

// fetchSet is the partitions of a session, or of one Fetch that has none. Each is due or idle.
// A due one is read whenever the set is. An idle one is watched, and had nothing for the
// client when it was last read, so it costs nothing until it moves.
type fetchSet struct {
	due     []*fetchPartition // in the order of their turns
	waiter  *partition.Waiter
	watched map[*partition.Partition]*fetchPartition
	moved   []*partition.Partition // scratch space

	terms     fetchTerms
	rechecked time.Duration // an uptime
}

// fetchTopic is a topic as the client names it: by name, or from v13 by ID.
type fetchTopic struct {
	name string
	id   [16]byte
}

// fetchAsked is what the client last said of a partition.
type fetchAsked struct {
	index, leaderEpoch, bytesMax int32
	offset                       int64
}

func askedOf(p *kmsg.FetchRequestTopicPartition) fetchAsked {
	return fetchAsked{index: p.Partition, leaderEpoch: p.CurrentLeaderEpoch, bytesMax: p.PartitionMaxBytes, offset: p.FetchOffset}
}

type fetchPartition struct {
	of    *fetchTopic
	asked fetchAsked

	due, listed, forgotten bool
	watched                *partition.Partition
	told                   reportedEnds

	// The result of the last read.
	topic     string // empty until the topic has been found
	shard     shard.ID
	machine   *partition.Partition
	err       error
	ends      partition.Ends
	span      *segment.Span // nil if there are no records
	aborted   []txnindex.Entry
	preferred shard.NodeID // the replica to read from instead, or zero
}

// reportedEnds is the offsets that a reply gives for a partition.
type reportedEnds struct{ high, stable, start int64 }

// noEnds goes with an error, and is what a client knows of a partition at first.
var noEnds = reportedEnds{-1, -1, -1}

// tell notes that the last read is being answered, and reports whether the client learns anything from it.
func (p *fetchPartition) tell() (news bool) {
	before := p.told
	if p.told = noEnds; p.err == nil {
		p.told = reportedEnds{p.ends.High, p.ends.Stable, p.ends.Start}
	}
	return p.told != before || p.err != nil || p.span != nil || p.preferred != 0
}

// caughtUp reports whether reading p again is useless until its partition moves.
func (p *fetchPartition) caughtUp(committed bool) bool {
	return p.err == nil && p.preferred == 0 && p.span == nil &&
		p.asked.offset <= p.ends.Next && max(p.asked.offset, p.ends.Start) >= p.ends.End(committed)
}

// fetchTerms is what a read depends on besides the partition. A View shares what has not
// changed with the one before, so comparing addresses finds every change of rights.
type fetchTerms struct {
	committed bool
	rack      string

	principal *acl.Principal
	user      *auth.User
	firstRule *acl.Rule
	rules     int
}

func termsOf(ctx context.Context, view *meta.View, req *kmsg.FetchRequest) fetchTerms {
	t := fetchTerms{committed: req.IsolationLevel == readCommitted, rack: req.Rack, principal: acl.PrincipalOf(ctx), rules: len(view.ACLs)}
	t.user = view.Users[t.principal.User]
	if t.rules > 0 {
		t.firstRule = &view.ACLs[0]
	}
	return t
}

func newFetchSet() *fetchSet {
	return &fetchSet{waiter: partition.NewWaiter(), watched: map[*partition.Partition]*fetchPartition{}}
}

func (s *fetchSet) makeDue(p *fetchPartition) {
	if !p.due {
		p.due, s.due = true, append(s.due, p)
	}
}

func (s *fetchSet) makeAllDue() {
	for _, p := range s.watched {
		s.makeDue(p)
	}
}

// recheck makes all partitions due, if that was last done fetchRecheck ago.
func (s *fetchSet) recheck(now time.Duration) {
	if now-s.rechecked >= fetchRecheck {
		s.rechecked = now
		s.makeAllDue()
	}
}

// collect makes due the partitions that have moved, or all of them under new terms.
func (s *fetchSet) collect(terms fetchTerms) {
	if s.terms != terms {
		s.terms = terms
		s.makeAllDue()
	}
	s.moved = s.waiter.Moved(s.moved)
	for _, machine := range s.moved {
		if p := s.watched[machine]; p != nil {
			s.makeDue(p)
		}
	}
	s.moved = emptied(s.moved)
}

// settle follows a read, and makes idle the partitions that are caught up. One that was not watched
// during that read may have moved since, so it stays due for one more, and watchedMore is true.
func (s *fetchSet) settle() (watchedMore bool) {
	s.due = slices.DeleteFunc(s.due, func(p *fetchPartition) bool {
		if p.watched != p.machine || p.err != nil {
			s.unwatch(p)
		}
		switch {
		case p.err != nil:
			p.machine = nil // It may be a deleted topic's.
		case p.watched != nil:
			p.due = !p.caughtUp(s.terms.committed)
		case s.watched[p.machine] == nil: // Otherwise the request names it twice, and this copy stays due.
			p.watched, s.watched[p.machine], watchedMore = p.machine, p, true
			s.waiter.Watch(p.machine)
		}
		return !p.due
	})
	return watchedMore
}

func (s *fetchSet) unwatch(p *fetchPartition) {
	if p.watched != nil {
		s.waiter.Unwatch(p.watched)
		delete(s.watched, p.watched)
		p.watched = nil
	}
}

// rotate sends the partitions that have just given records to the back, so that none starves under a byte limit.
func (s *fetchSet) rotate() {
	var served []*fetchPartition
	waiting := s.due[:0]
	for _, p := range s.due {
		if p.span != nil {
			served = append(served, p)
		} else {
			waiting = append(waiting, p)
		}
	}
	s.due = append(waiting, served...)
}

// reset empties the set, which may then be used again.
func (s *fetchSet) reset() {
	if len(s.watched) > 0 {
		s.waiter.Stop()
		clear(s.watched)
	}
	s.due, s.terms = emptied(s.due), fetchTerms{}
}
