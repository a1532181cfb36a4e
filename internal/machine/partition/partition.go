package partition

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Options is what the partitions of a node share. Its functions are first called once
// a partition is given a request, so they may refer to a driver that is still opening.
type Options struct {
	Segments *segment.Pool
	IDs      *idstore.Pool
	Process  Process
	// Claimer carries the claims of topics that have several partitions. Without it they refuse IDs.
	Claimer *claim.Claimer
	// Audits, if set, has those topics audited when they lose records. It needs Partitions, which
	// returns a topic's shards as of the call.
	Audits     *Audits
	Partitions func(ctx context.Context, topic string) ([]shard.ID, error)
	// ProducerExpiry returns producer.id.expiration.ms, which Maintain passes on to the replicas
	// in place of their current one. Without it they keep that.
	ProducerExpiry func(ctx context.Context, current time.Duration) time.Duration
	// Now is the system clock, for record times. The default is time.Now.
	Now func() time.Time
	// Ages, if set, says what is old for certain. Without it Now is believed.
	Ages Ages
	// Positions returns every group's position in a partition, or an error if any
	// coordinator cannot answer. Without it there are no cursors.
	Positions func(ctx context.Context, spec shard.Spec) ([]Position, error)
	// Checkpoint returns once a new checkpoint of the shard is durable.
	Checkpoint func(ctx context.Context, id shard.ID) error
	// Commit commits what has been proposed, on the caller's goroutine if it can.
	Commit func()
	// Disk, if set, may refuse an append before it is proposed.
	Disk Disk
	// PeerRoom, if set, may refuse one because other replicas have no room for it. own is Disk's
	// refusal or nil, and it returns an error whenever own is one.
	PeerRoom func(id shard.ID, own error) error
}

// Disk knows whether there is room to store more.
type Disk interface {
	// Admit refuses so many bytes, or counts them as on their way until Queued.
	Admit(bytes int) error
	Queued(bytes int)
}

// Ages allows for a system clock that is, or was, wrong.
type Ages interface {
	// Age returns how old a record is that bears one time and was stored at another, in Unix nanoseconds.
	Age(stamped, stored int64) time.Duration
	// Cutoff returns the reading of a shard's clock at or before which everything has an age.
	Cutoff(now shard.Time, age time.Duration) shard.Time
}

func (o *Options) now() time.Time {
	if o.Now == nil {
		return time.Now()
	}
	return o.Now()
}

// Factory returns a factory of *Partition machines.
func Factory(o *Options) shard.Factory {
	return func(env shard.Env) (shard.Machine, error) {
		return &Partition{env: env, opts: o, log: segment.New(env.FS, env.Dir, o.Segments), ids: idstore.New(env, o.IDs),
			retaining: make(chan struct{}, 1), forgetting: make(chan struct{}, 1)}, nil
	}
}

// Partition is one replica of a partition. Beside the methods of shard.Machine, which are
// the driver's, all may run concurrently.
type Partition struct {
	env  shard.Env
	opts *Options
	log  *segment.Log
	ids  *idstore.Store

	mu        sync.Mutex // guards the replicated state, and counted
	state     state
	producers recent[int64, producer]
	sessions  recent[uint64, session]
	txns      map[int64]*openTxn // by producer ID
	writing   []*openTxn         // those with records, by first offset
	locks     map[idstore.Fingerprint]*openTxn
	claims    claim.State
	counted   Stats  // only its counters
	lost      []Span // as in saved; replaced, never changed

	queues queue.State
	// The first counts committed records, and the second all.
	tallies, uncommittedTallies tallies

	viewMu  sync.Mutex
	view    view
	waiters map[*Waiter]struct{}

	config       atomic.Pointer[Config] // as of the last Flush
	bytesOut     atomic.Int64
	expectsAudit atomic.Bool // another of the topic's partitions has gone on from a copy
	hasLost      atomic.Bool // whether lost has any

	// The rest is the leader's.
	leadTerm  uint64                       // zero on a follower; only the driver's calls use it
	auditDue  bool                         // what Audits was last told; likewise
	leader    atomic.Pointer[claim.Leader] // nil until appends need claims
	orphan    atomic.Uint64                // the token of a writer that died with this node's previous run
	quotaRoom atomic.Int64                 // bytes that may be appended before the backlog is measured again
	retaining chan struct{}                // held for a retention pass, which may wait for the coordinators
	stamping  sync.Mutex                   // keeps the times given to records in the order of their proposals
	stamped   batch.Time

	queueLeader atomic.Pointer[queue.Leader]

	tookOver   atomic.Pointer[time.Time] // from an earlier leader
	forgetting chan struct{}             // held while lost records are forgotten
}

// view is what readers see: the state as of the last Flush, and the replica's standing.
type view struct {
	state
	term            int32 // the last given to Lead
	leading, closed bool
}

var none = &shard.None{}

// String returns the partition's name, as in orders-3.
func (p *Partition) String() string { return fmt.Sprintf("%s-%d", p.env.Spec.Name, p.env.Spec.Index) }

// Config returns the partition's settings, or nil before it has any. It is read-only.
func (p *Partition) Config() *Config { return p.config.Load() }

// Log returns the replica's segments.
func (p *Partition) Log() *segment.Log { return p.log }

// Ends returns the ends of the log.
func (p *Partition) Ends() Ends {
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	return p.view.Ends
}

func (p *Partition) show() view {
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	return p.view
}

// Apply implements shard.Machine.
func (p *Partition) Apply(e *shard.Entry) (any, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.Applying(e.Index, e.Term)
	defer p.log.Applied()
	p.state.Epoch = int32(e.Term)
	p.expireProducers(e)
	if mark, ok := idMark(p.state.Config, e.Clock); ok {
		p.ids.Expire(mark)
		if p.state.ForgotAt < mark {
			p.state.ForgotAt = 0
		}
	}
	return commands.Apply(p, e)
}

func (p *Partition) applyHold(*shard.Entry) (any, error) {
	p.voidPlans()
	return new(p.state.Ends), nil
}

func (p *Partition) applyConfigure(e *shard.Entry, c *Config) (any, error) {
	old := p.state.Config
	switch {
	case old != nil && c.Version <= old.Version:
		return none, nil
	case c.Partitions <= p.env.Spec.Index, c.dedups() && (len(c.Keys) == 0 || len(c.Keys) > idstore.KeysMax):
		return fault.New(fault.InvalidRequest, "%s cannot be one of %d partitions with %d fingerprint keys", p, c.Partitions, len(c.Keys)), nil
	case len(c.Homes.Shards) > claim.HomesMax || (c.Homes.Since != 0) != (c.dedups() && len(c.Homes.Shards) > 0):
		return fault.New(fault.InvalidRequest, "the IDs of %s cannot have %d homes", p, len(c.Homes.Shards)), nil
	case old != nil && old.dedups() && !c.dedups(),
		old != nil && old.Homes.Since != 0 && old.Homes.Since != c.Homes.Since: // It was off in between.
		if err := p.forgetIDs(); err != nil {
			return nil, err
		}
	}
	if c.Homes.Strays > 0 && old != nil && old.Homes.Since == 0 && p.ids.Stats().OldestKey != 0 {
		p.state.StrayAt = e.Clock
	}
	if c.dedups() {
		p.ids.Require(c.Keys[0].Generation)
	}
	if old.mirrored() && !c.mirrored() {
		p.promote()
	}
	p.state.Config = c
	p.state.Compacted = p.state.Compacted || c.Settings.Compact
	p.state.Quota = quotaState{}
	p.voidPlans()
	p.setLimits()
	return none, nil
}

func (p *Partition) setLimits() {
	if c := p.state.Config; c != nil {
		p.log.SetLimits(c.Settings.SegmentBytes, settings.Millis(c.Settings.SegmentMs))
	}
}

// Flush implements shard.Machine.
func (p *Partition) Flush() error {
	// Only the driver changes the state, so reading it here needs no lock.
	p.startClaims()
	p.claims.Flush(p.leader.Load())
	p.config.Store(p.state.Config)
	p.noteAudit()
	p.viewMu.Lock()
	old := p.view.Ends
	p.view.state = p.state
	if ends := p.state.Ends; ends.High != old.High || ends.Stable != old.Stable || ends.Start != old.Start {
		p.wakeLocked()
	}
	p.viewMu.Unlock()
	p.queues.Flush()
	if p.state.Ends.Start == old.Start {
		return nil
	}
	// Only now: a reader that finds a segment gone must also find the new start.
	_, err := p.log.DropBefore(p.state.Ends.Start)
	return err
}

// Lead implements shard.Machine.
func (p *Partition) Lead(term uint64, leading bool) {
	p.quotaRoom.Store(0)
	p.orphan.Store(0)
	p.noteLead(leading)
	p.leadQueues(term, leading)
	if p.stopClaims(); leading {
		p.leadTerm = term
		p.startClaims()
	}
	p.noteAudit()
	if w := p.state.Writer; leading && p.opts.Process.succeeds(w.Process) {
		p.orphan.Store(w.Token)
	}
	p.viewMu.Lock()
	defer p.viewMu.Unlock()
	p.view.leading, p.view.term = leading, int32(term)
	p.wakeLocked()
}

// Serve implements shard.Machine.
func (p *Partition) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	return requests.Serve(ctx, p, op, req)
}

func (p *Partition) tell(context.Context, *shard.None) (*Ends, error) { return new(p.Ends()), nil }

func (p *Partition) serveLocate(_ context.Context, req *LocateRequest) (*Location, error) {
	return p.Locate(req)
}

// Close implements shard.Machine.
func (p *Partition) Close() error {
	p.stopClaims()
	p.leadQueues(0, false)
	p.noteAudit()
	p.viewMu.Lock()
	p.view.closed, p.view.leading = true, false
	p.wakeLocked()
	p.viewMu.Unlock()
	return errors.Join(p.ids.Close(), p.log.Close())
}

func (p *Partition) errUnconfigured() error {
	return fault.New(fault.NotLeader, "%s is still being created; try again", p)
}
