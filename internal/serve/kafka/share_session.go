package kafka

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// Share sessions (KIP-932). A member has one on each node. Any connection may use it, and it ends with the
// one that opened it. When it ends, the records that the member still holds there are released.

const (
	// sharePartitionBytes is what a session is charged for a partition, which is mostly the stack of its watch.
	sharePartitionBytes = 8 << 10
	// shareMemberBytesMax bounds a member ID, which is written with each lease. Clients use 22 or 36.
	shareMemberBytesMax = 128
	// shareWatchWait is how long a watch goes without checking its partition's leader and settings.
	shareWatchWait = fetchRecheck
)

// shareKey names a session. It has the user, so that nobody can end another's.
type shareKey struct{ user, group, member string }

// shareSessions is a server's sessions. One that is ending stays until its records have been released.
type shareSessions struct {
	mu    sync.Mutex
	byKey map[shareKey]*shareSession
}

// shareID is a partition as the requests of share groups name it.
type shareID struct {
	topic [16]byte
	index int32
}

// shareSession is the partitions that a member fetches from this node. Each is due, taken by a fetch, or idle.
// An idle one had nothing for the member, and is watched until it may have, so it costs a fetch nothing.
type shareSession struct {
	shareKey
	server *Server
	opener *conn
	wake   chan struct{} // a partition has become due
	ended  chan struct{}
	ending sync.Once

	watches sync.WaitGroup

	mu         sync.Mutex
	epoch      int32                       // of the next request
	partitions map[shareID]*sharePartition // nil once it has ended
	due        []*sharePartition           // in the order of their turns
	leasedIn   map[broker.Partition]bool   // where the member may hold records, forgotten partitions included
}

// sharePartition is guarded by its session's lock, except for its ID.
type sharePartition struct {
	shareID
	plenty  bool               // its last turn left records behind
	unwatch context.CancelFunc // set while it is idle
}

// shareKeyOf checks who a request says it is from.
func (c *call) shareKeyOf(group, member *string) (shareKey, error) {
	key := shareKey{acl.PrincipalOf(c.ctx).User, orEmpty(group), orEmpty(member)}
	if key.group == "" {
		return key, fault.New(fault.InvalidRequest, "the request names no share group")
	}
	if err := c.broker.Authorize(c.ctx, acl.Read, acl.Group(key.group)); err != nil {
		return key, err
	}
	if key.member == "" || len(key.member) > shareMemberBytesMax {
		return key, fault.New(fault.InvalidRequest, "a member ID must have 1 to %d bytes", shareMemberBytesMax)
	}
	return key, nil
}

// openShareSession gives a member a new session. It keeps its records only if it had the last one on the same connection.
func (c *conn) openShareSession(key shareKey) (*shareSession, error) {
	all := &c.server.shares
	s := &shareSession{
		shareKey: key, server: c.server, opener: c, wake: make(chan struct{}, 1), ended: make(chan struct{}),
		epoch: firstEpoch + 1, partitions: map[shareID]*sharePartition{}, leasedIn: map[broker.Partition]bool{},
	}
	all.mu.Lock()
	for old := all.byKey[key]; old != nil; old = all.byKey[key] {
		all.mu.Unlock()
		if old.opener == c {
			old.mu.Lock()
			maps.Copy(s.leasedIn, old.leasedIn)
			clear(old.leasedIn)
			old.mu.Unlock()
		}
		old.end(c.ctx)
		all.mu.Lock()
	}
	defer all.mu.Unlock()
	if limit := c.server.broker.Settings().ShareSessionsMax; len(all.byKey) >= limit {
		return nil, fault.New(fault.ShareSessionLimit, "this node has its limit of %d share sessions; raise group.share.max.share.sessions", limit)
	}
	all.byKey[key] = s
	c.shares = append(slices.DeleteFunc(c.shares, (*shareSession).hasEnded), s)
	return s, nil
}

// resume returns the session that a later request belongs to, and moves its epoch on.
func (all *shareSessions) resume(key shareKey, epoch int32) (*shareSession, error) {
	all.mu.Lock()
	s := all.byKey[key]
	all.mu.Unlock()
	if s == nil || s.hasEnded() {
		return nil, noShareSession(key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch epoch {
	case finalEpoch:
	case s.epoch:
		s.epoch = s.epoch%math.MaxInt32 + 1
	default:
		return nil, fault.New(fault.ShareSessionEpoch, "the share session of member %q is at epoch %d, not %d", key.member, s.epoch, epoch)
	}
	return s, nil
}

func noShareSession(key shareKey) error {
	return fault.New(fault.UnknownShareSession, "member %q of group %.200q has no share session on this node", key.member, key.group)
}

func (s *shareSession) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// end returns once the session is gone and the member's records are released. Those that cannot be are left to their leases.
func (s *shareSession) end(ctx context.Context) {
	s.ending.Do(func() {
		s.mu.Lock()
		close(s.ended)
		for _, p := range s.partitions {
			s.forget(p)
		}
		leasedIn := slices.Collect(maps.Keys(s.leasedIn))
		s.partitions, s.due = nil, nil
		s.mu.Unlock()
		s.watches.Wait()

		_ = fanout.Each(context.WithoutCancel(ctx), leasedIn, func(ctx context.Context, _ int, p broker.Partition) error {
			return s.server.broker.AcknowledgeShare(ctx, s.group, p, s.member, nil, queue.Release)
		})
		all := &s.server.shares
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.byKey, s.shareKey)
	})
}

// update adds the partitions that a fetch names, and removes those that it forgets.
func (s *shareSession) update(req *kmsg.ShareFetchRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitions == nil {
		return noShareSession(s.shareKey)
	}
	for _, t := range req.Topics {
		for _, asked := range t.Partitions {
			id := shareID{t.TopicID, asked.Partition}
			if s.partitions[id] != nil {
				continue
			}
			p := &sharePartition{shareID: id}
			s.partitions[id], s.due = p, append(s.due, p)
			limit := s.server.cfg.SessionBytesMax
			if s.server.sessionBytes.Add(sharePartitionBytes) > limit || int64(len(s.partitions))*sharePartitionBytes > limit/4 {
				return fault.New(fault.ShareSessionLimit, "this node has no memory for a share session of %d partitions", len(s.partitions))
			}
		}
	}
	if len(req.ForgottenTopicsData) == 0 {
		return nil
	}
	for _, t := range req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			if p := s.partitions[shareID{t.TopicID, index}]; p != nil {
				s.forget(p)
			}
		}
	}
	view := s.server.broker.View()
	s.due = slices.DeleteFunc(s.due, func(p *sharePartition) bool { return !s.has(p) })
	maps.DeleteFunc(s.leasedIn, func(p broker.Partition, _ bool) bool { return view.Removed(p.Shard) })
	return nil
}

// forget, has and makeDue need the lock.
func (s *shareSession) forget(p *sharePartition) {
	p.stopWatch()
	delete(s.partitions, p.shareID)
	s.server.sessionBytes.Add(-sharePartitionBytes)
}

func (s *shareSession) has(p *sharePartition) bool { return s.partitions[p.shareID] == p }

func (s *shareSession) makeDue(p *sharePartition) {
	p.stopWatch()
	s.due = append(s.due, p)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (p *sharePartition) stopWatch() {
	if p.unwatch != nil {
		p.unwatch()
		p.unwatch = nil
	}
}

// makeAllDue is for a fetch that will not wait for the watches to report. It returns how many partitions there are.
func (s *shareSession) makeAllDue() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.partitions {
		if p.unwatch != nil {
			s.makeDue(p)
		}
	}
	return len(s.due)
}

// take returns the partitions whose turn it is: one that has plenty, or else as many as fits accepts.
// The caller passes each to putBack.
func (s *shareSession) take(fits func(shareID) bool) []*sharePartition {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	for n < len(s.due) && (fits(s.due[n].shareID) && !s.due[0].plenty && !s.due[n].plenty || n == 0) {
		n++
	}
	taken := slices.Clone(s.due[:n])
	s.due = s.due[n:]
	return taken
}

// putBack ends a partition's turn. It reports false if the session has ended, and so will not release what was leased.
func (s *shareSession) putBack(ctx context.Context, p *sharePartition, turn *shareTurn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitions == nil {
		return false
	}
	if len(turn.leased.Ranges) > 0 {
		s.leasedIn[turn.at] = true
	}
	switch p.plenty = turn.leased.More; {
	case !s.has(p):
	case turn.err != nil || len(turn.leased.Ranges) > 0:
		s.makeDue(p)
	default:
		s.watch(ctx, p, turn.at)
	}
	return true
}

// watch makes a partition due once it may have records, or an error. It needs the lock.
func (s *shareSession) watch(ctx context.Context, p *sharePartition, at broker.Partition) {
	ctx, p.unwatch = context.WithCancel(context.WithoutCancel(ctx))
	s.watches.Go(func() {
		for ready, err := false, error(nil); !ready && err == nil && ctx.Err() == nil; {
			ready, err = s.server.broker.AwaitShare(ctx, s.group, at, shareWatchWait)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil {
			s.makeDue(p)
		}
	})
}

// leaseMillis returns how long a member's records are locked for.
func (s *shareSession) leaseMillis() int32 {
	return int32(s.server.broker.ShareSettings(s.group).LeaseMs)
}

// longPoll returns how long a fetch may wait.
func (s *Server) longPoll(millis int32) time.Duration {
	return min(time.Duration(millis)*time.Millisecond, s.cfg.IdleTimeout)
}
